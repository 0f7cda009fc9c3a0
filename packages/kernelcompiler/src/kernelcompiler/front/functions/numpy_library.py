"""NumPy's functions of arrays that `library` has, for the most part under the same names."""

import functools
from typing import Any

import numpy as np

from .. import calls, cases
from ..context import Context
from ..values import Constant, PyValue
from . import from_library, implements

_FUNCTIONS = {
    "algebra": "trace cross outer kron vdot",
    "contractions": "einsum inner convolve correlate",
    "counting": "unique union1d intersect1d setdiff1d bincount histogram",
    "creation": "arange linspace logspace eye identity tri tril triu diag fill_diagonal meshgrid "
    "hanning hamming indices",
    "masks": "nonzero flatnonzero argwhere unravel_index",
    "nans": "nansum nanprod nancumsum nancumprod nanmin nanmax nanargmin nanargmax nanmean nanvar nanstd "
    "nanmedian nanquantile nanpercentile",
    "quantiles": "median quantile percentile",
    "rearranging": "concatenate stack hstack vstack column_stack append roll take take_along_axis delete "
    "repeat tile pad diff",
    "reductions": "mean var std average ptp count_nonzero array_equal argmin argmax cumsum cumprod",
    "searching": "searchsorted digitize isin interp polyval",
    "sorting": "sort argsort partition argpartition",
    "views": "flip flipud fliplr expand_dims squeeze atleast_1d atleast_2d swapaxes moveaxis",
}
_IN_PLACE = "sort", "partition"
"""As methods, they change the array."""


def _as_function(function: Any, cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
    return calls.call(cx, Constant(function), args, keywords)


for _module, _names in _FUNCTIONS.items():
    for _name in _names.split():
        _handler = from_library(_module, _name)
        if _module == "searching":  # Its comparisons depend on the type that a number has on each path.
            _handler = cases.by_type(_handler)
        implements(getattr(np, _name))(_handler)
        if hasattr(np.ndarray, _name):
            implements(method=_name)(functools.partial(_as_function, getattr(np, _name)))
for _name in _IN_PLACE:
    implements(method=_name)(from_library("sorting", f"{_name}_in_place"))
for _name in ("norm", "det", "solve", "inv"):
    implements(getattr(np.linalg, _name))(from_library("algebra", _name))
implements(np.ufunc.accumulate)(from_library("reductions", "accumulate"))
implements(np.ufunc.outer)(from_library("algebra", "ufunc_outer"))
