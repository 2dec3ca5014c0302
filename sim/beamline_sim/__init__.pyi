from ._beamline import SimBeamline as SimBeamline
from ._faults import Faults as Faults
from ._specimen import Specimen as Specimen
