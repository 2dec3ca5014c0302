import sys
from pathlib import Path

from epicscorelibs import ioc

from . import drivers, records

ioc.iocshRegisterCommon()
assert not ioc.dbLoadDatabase(b"base.dbd", ioc.DEFAULT_DBD_PATH.encode(), None)
assert not ioc.registerRecordDeviceDriver(ioc.pdbbase)
records.add_type("busy", drivers.Busy)
records.add_type("motor", drivers.Motor)
records.add_type("camera", drivers.Driver)
for prefix in sys.argv[1:]:
    assert not ioc.dbLoadRecords(bytes(Path(__file__).with_name("beamline.db")), f"P={prefix}".encode())
assert not ioc.iocInit()
print("Serving", flush=True)
sys.stdin.read()  # until the tests have gone
