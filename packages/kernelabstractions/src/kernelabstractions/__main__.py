"""`python -m kernelabstractions` reports the backends."""

from kernelinterface import versioninfo

versioninfo()
