"""The exceptions and warnings of the interface."""


class BackendError(RuntimeError):
    """A backend is unavailable or broken, or its driver refused a request."""


class CompileError(Exception):
    """A kernel uses something that the kernel language, or the device, does not have."""


class BarrierError(RuntimeError):
    """The live items of a group did not all reach the same barrier in the same iteration."""


class RaceError(RuntimeError):
    """Two items accessed one element with nothing to order them, and one of them wrote."""


class PaddingError(ValueError):
    """A kernel with local memory met padding items and does not say what they should do."""


class RecompileWarning(UserWarning):
    """A kernel keeps being compiled because a value that it is specialised on keeps changing."""


for _error in (BackendError, CompileError, BarrierError, RaceError, PaddingError, RecompileWarning):
    _error.__module__ = "kernelinterface"
