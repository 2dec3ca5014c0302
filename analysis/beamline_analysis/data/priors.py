"""What the fit believes before it sees the data. Everything else it learns."""

from dataclasses import dataclass

from .errors import InputError


@dataclass(frozen=True)
class Priors:
    """The priors of the fit. A step is the usual one of a scan at that edge: 1 eV for Fe K, and 0.25 eV for Fe L.

    The five errors are one standard deviation of a reference against the same phase in the specimen. Their
    proportions are those between independent measurements of iron minerals, and the fit scales all of them together.

    Attributes
    ----------
    ripple : float
        Of the spectrum, smooth over `ripple_steps`.
    shift_steps : float
        Of its energy calibration.
    blur : float
        Of its resolution, in units of what a Gaussian of 1.5 steps changes. The beamline's may be twice as much worse.
    saturation : float
        Of its own self-absorption: the share of the edge step by which a peak twice as high is off.
    tilt : float
        Of its normalisation, over 100 steps.
    error_spread : float
        The standard deviation of the logarithm of their common scale.
    sharpening : float
        How much better the beamline's resolution may be: little, since it cannot undo more than the library's own.
    foreign : float
        A spectrum is of a phase that the library lacks if its misfit to every mixture passes this share of its height.
    phases : float
        How many references a specimen is expected to hold.
    unknown_odds, offset_odds : float
        Against a phase that the library lacks, and against a beamline whose energy is off by more than a reference's.
    drift_px : float
        What registration leaves.
    """

    ripple: float = 0.01
    ripple_steps: float = 3.0
    shift_steps: float = 0.2
    blur: float = 0.2
    saturation: float = 0.06
    tilt: float = 0.03
    error_spread: float = 0.5
    sharpening: float = 0.2
    foreign: float = 0.04
    phases: float = 3.0
    unknown_odds: float = 10.0
    offset_odds: float = 10.0
    drift_px: float = 0.3

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            may_be_zero = name in ("shift_steps", "saturation", "tilt", "drift_px")
            if not (0 < value < float("inf") or (may_be_zero and value == 0)):
                raise InputError(f"the prior {name} is {value}; give {'zero or ' * may_be_zero}a positive number")
