"""`@program`, and what the rest of this package does inside one."""

from . import algorithms as algorithms
from . import launches as launches
from .decorator import Program as Program
from .decorator import program as program
