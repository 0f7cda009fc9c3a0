"""The decompositions of `np.linalg`, for small matrices."""

import numpy as np

from . import from_library, implements

for _name in ("eigh", "eigvalsh", "svd", "svdvals"):
    implements(getattr(np.linalg, _name))(from_library("spectral", _name))
for _name in ("cholesky", "qr"):
    implements(getattr(np.linalg, _name))(from_library("triangular", _name))
