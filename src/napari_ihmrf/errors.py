"""What the package raises and warns of."""


class InputError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class Cancelled(Exception):  # noqa: N818
    """The progress callback stopped the fit."""


class ConvergenceWarning(UserWarning):
    """The fit met a limit, of sweeps or of segments, before it had settled."""


class ResampledWarning(UserWarning):
    """A mask or channel was interpolated onto the first channel's grid."""


class WholeHeadWarning(UserWarning):
    """A whole head was segmented, where the user may have wanted only its brain."""
