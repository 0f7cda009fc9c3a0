"""The typed, structured IR that the front end makes, passes rewrite and writers read."""

# The stars are so that a new node is one definition, with no list to add it to.
# ruff: noqa: F401, F403
# mypy: implicit-reexport

from . import ops
from .arrays import *
from .builder import Builder
from .collectives import *
from .core import NODES, UNSIZED, Block, Buffer, Kernel, Node, Space, Value, Var
from .derivatives import *
from .effects import PURE, READS, WRITES, Effects
from .fold import FALSE, TRUE, const
from .lowered import *
from .nodes import *
from .parsing import ParseError, parse
from .programs import *
from .simd import *
from .sites import MAX_SITE_VALUES, IndexOverflowError, Number, Position, Site
from .summaries import Summaries, Summary, summarise
from .templates import Template
from .text import to_text
from .types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, SHORT_FLOATS, U8, U16, U32, U64, Type
from .validate import InternalError, Rules, refuse, validate
from .walk import (
    Renamer,
    Rewriter,
    buffers,
    clone,
    ends,
    free_values,
    is_leaf,
    params,
    sites,
    walk,
    written_buffers,
)
