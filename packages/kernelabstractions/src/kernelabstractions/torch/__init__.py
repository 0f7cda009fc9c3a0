"""Programs as PyTorch's operators."""

from ._operator import Operator as Operator
from ._operator import op as op
