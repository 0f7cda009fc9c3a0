import pytest

import kernelabstractions as ka


@pytest.fixture(scope="module")
def gpu():
    try:
        return ka.backend("cuda")
    except ka.BackendError as error:
        pytest.skip(str(error))


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")
