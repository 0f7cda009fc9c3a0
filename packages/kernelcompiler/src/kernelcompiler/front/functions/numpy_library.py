"""NumPy's functions of arrays that `library` has under the same names."""

import numpy as np

from . import from_library, implements

_FUNCTIONS = {
    "masks": "nonzero flatnonzero",
    "sorting": "sort argsort",
}
_METHODS = "nonzero argsort".split()

for _module, _names in _FUNCTIONS.items():
    for _name in _names.split():
        implements(getattr(np, _name), method=_name if _name in _METHODS else None)(
            from_library(_module, _name)
        )
implements(method="sort")(from_library("sorting", "sort_in_place"))
