"""`python -m kernelabstractions` reports the backends. With `profile`, it runs a script under `profile()`."""

from ._command import main

if __name__ == "__main__":
    main()
