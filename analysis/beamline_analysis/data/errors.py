"""The errors that users can act on."""


class BeamlineError(Exception):
    """A fault whose message is all that a user needs: one line that names the cause and the remedy."""


class InputError(BeamlineError, ValueError):
    """Bad input. The message names the fault, the value and the remedy."""
