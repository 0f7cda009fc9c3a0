"""scikit-learn and SciPy give on opencl arrays what they give on NumPy's. It needs `SCIPY_ARRAY_API=1`."""

import numpy as np
import sklearn
from scipy import special, stats
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernelabstractions as ka


def results(X, y):
    model = make_pipeline(StandardScaler(), GaussianNB()).fit(X, y)
    return model.predict(X), model.predict_proba(X), special.logsumexp(X, axis=1), stats.zscore(X)


X = np.random.default_rng(0).normal(size=(60, 4))
y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 1)
opencl, expected = ka.backend("opencl"), results(X, y)
with sklearn.config_context(array_api_dispatch=True):
    for actual, wanted in zip(results(*ka.asarray(opencl, (X, y))), expected):
        assert actual.device is opencl
        np.testing.assert_allclose(ka.to_numpy(actual), wanted, 1e-9, 1e-12, strict=True)
