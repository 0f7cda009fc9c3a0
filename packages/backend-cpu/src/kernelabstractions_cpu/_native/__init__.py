"""The part of the backend that runs as machine code. See `kernelcompiler.runtime.native.language`."""
