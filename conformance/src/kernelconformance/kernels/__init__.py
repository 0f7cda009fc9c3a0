"""The tests of `kernelabstractions` on top of a backend."""
