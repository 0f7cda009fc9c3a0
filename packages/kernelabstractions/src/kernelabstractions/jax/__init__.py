"""Programs as JAX's primitives."""

from ._operator import Operator as Operator
from ._operator import op as op
