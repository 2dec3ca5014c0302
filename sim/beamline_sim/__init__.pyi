from .beamline import SimBeamline as SimBeamline
from .faults import Faults as Faults
from .specimen import Specimen as Specimen
