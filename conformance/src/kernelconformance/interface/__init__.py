"""The tests that need `kernelinterface` alone: memory, launches and the kernel language."""
