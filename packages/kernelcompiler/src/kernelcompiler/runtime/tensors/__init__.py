"""PyTorch's tensors, for the backends that share memory with it. PyTorch is never imported here.

`loans` says which tensors can be used and tells PyTorch of each use. `reading` and `native` do the same more
quickly, for tensors like one that `loans` has passed. `results` makes tensors of a call's arrays.
"""

from .loans import KeptLoan, TensorLoan, is_tensor, require_eager, their_dtype, view_of, write_noter
from .reading import reader
from .results import call, tensor_at

__all__ = [
    "KeptLoan",
    "TensorLoan",
    "call",
    "is_tensor",
    "reader",
    "require_eager",
    "tensor_at",
    "their_dtype",
    "view_of",
    "write_noter",
]
