"""The dispatcher of the cpu backend."""

from kernelcompiler import Dispatcher

from ._executable import Executable


class NativeDispatcher(Dispatcher[Executable]):
    pass
