"""Record types written in Python, since EPICS base has no motor and no busy record. The rest is base's own code."""

import tempfile
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_double,
    c_int,
    c_long,
    c_short,
    c_ushort,
    c_void_p,
    cast,
    memmove,
    pointer,
    string_at,
)

import numpy as np
from epicscorelibs import ioc

core = ioc.dbCore
_DBR_DOUBLE, _VALUE_AND_LOG = 10, 3
_SIZES = {"DOUBLE": 8, "SHORT": 2, "STRING": 40}
_alive = []  # whatever the IOC holds a pointer to


# From dbBase.h, dbAddr.h and dbStaticLib.h. Members that are not needed are lumped together.
class _Field(Structure):
    _fields_ = (("head", c_void_p * 4), ("kind", c_int * 6), ("tail", c_void_p * 2), ("size", c_short),
                ("offset", c_ushort))  # fmt: skip


class _Type(Structure):
    _fields_ = (("lists", c_void_p * 15), ("n_fields", c_short), ("indices", c_void_p * 5),
                ("fields", POINTER(POINTER(_Field))), ("support", c_void_p), ("size", c_int))  # fmt: skip


class _Entry(Structure):
    _fields_ = (("base", c_void_p), ("type", POINTER(_Type)), ("rest", c_void_p * 6))


class _Address(Structure):
    _fields_ = (("record", c_void_p), ("field", c_void_p), ("described", POINTER(_Field)), ("rest", c_long * 2))


def _address(pv):
    address = _Address()
    assert not core.dbNameToAddr(pv.encode(), byref(address)), pv
    return address


def get(pv):
    value = c_double()
    assert not core.dbGetField(byref(_address(pv)), _DBR_DOUBLE, byref(value), None, None, None), pv
    return value.value


def put(pv, value):
    values = np.array(value, float, ndmin=1)
    core.dbPutField(byref(_address(pv)), _DBR_DOUBLE, c_void_p(values.ctypes.data), c_long(values.size))


class Record:
    """A subclass lists its `fields` by type, and those that `process` it or call `special` when they are put to."""

    fields = processing = specials = ()

    def __init__(self, address):
        self.address, self.name = address, string_at(address).decode()

    def __getitem__(self, field):
        return get(f"{self.name}.{field}")

    def __setitem__(self, field, value):
        """Change a field and post it, without processing the record."""
        address = _address(f"{self.name}.{field}")
        (c_double if address.described[0].size == 8 else c_short).from_address(address.field).value = value
        core.db_post_events(c_void_p(self.address), c_void_p(address.field), _VALUE_AND_LOG)

    def complete(self):
        """Run the forward link, which is what completes a put."""
        core.recGblFwdLink(c_void_p(self.address))


def add_type(name, kind):
    lines = [f'recordtype({name}) {{\ninclude "dbCommon.dbd"']
    for field, field_type in kind.fields.items():
        extras = "size(40) " * (field_type == "STRING") + "pp(TRUE) " * (field in kind.processing)
        extras += "special(SPC_MOD)" * (field in kind.specials)
        lines.append(f'field({field}, DBF_{field_type}) {{ prompt("{field}") {extras} }}')
    with tempfile.NamedTemporaryFile("w", suffix=".dbd") as file:
        print(*lines, "}", sep="\n", file=file, flush=True)
        assert not ioc.dbLoadDatabase(file.name.encode(), ioc.DEFAULT_DBD_PATH.encode(), None)
    records = {}

    @CFUNCTYPE(c_int, POINTER(_Type))
    def lay_out(described):
        entry, ours = _Entry(), described[0]
        core.dbInitEntry(ioc.pdbbase, byref(entry))
        assert not core.dbFindRecordType(byref(entry), b"ai")
        model, n_common = entry.type[0], ours.n_fields - len(kind.fields)
        for index in range(n_common):
            field, same = ours.fields[index][0], model.fields[index][0]
            field.size, field.offset = same.size, same.offset
        ours.size = model.size
        for index, field_type in enumerate(kind.fields.values(), n_common):
            ours.fields[index][0].size, ours.fields[index][0].offset = _SIZES[field_type], ours.size
            ours.size += 40
        return 0

    @CFUNCTYPE(c_long, c_void_p, c_int)
    def start(address, _):
        records[address] = kind(address)
        return 0

    @CFUNCTYPE(c_long, c_void_p)
    def process(address):
        core.recGblGetTimeStamp(c_void_p(address))
        core.recGblResetAlarms(c_void_p(address))
        records[address].process()
        return 0

    @CFUNCTYPE(c_long, POINTER(_Address), c_int)
    def special(address, after):
        if after:
            records[address[0].record].special(string_at(address[0].described[0].head[1]).decode())
        return 0

    @CFUNCTYPE(c_long, POINTER(_Address), c_void_p)
    def units(address, text):
        memmove(text, _address(f"{records[address[0].record].name}.EGU").field, 15)
        return 0

    @CFUNCTYPE(c_long, POINTER(_Address), POINTER(c_double))
    def limits(address, pair):
        pair[0], pair[1] = (records[address[0].record][field] for field in ("HLM", "LLM"))
        return 0

    # The slots of recSup.h's typed_rset.
    slots = {3: start, 4: process, 5: special, **({10: units, 16: limits} if "EGU" in kind.fields else {})}
    support = (c_void_p * 18)(17, *(cast(slots.get(slot), c_void_p) for slot in range(1, 18)))
    location = (c_void_p * 2)(cast(support, c_void_p), cast(lay_out, c_void_p))
    names = pointer(c_char_p(name.encode()))
    _alive.append((slots, support, location, names, lay_out))
    core.registerRecordTypes(ioc.pdbbase, 1, names, location)
