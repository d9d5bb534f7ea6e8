import pytest

from stream_bayes.special import quantiles, solver
from stream_bayes.support import compiled


@pytest.fixture
def compiled_mode():
    with compiled.always_compiling():
        yield


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request, monkeypatch):
    if request.param == "compiled":
        request.getfixturevalue("compiled_mode")
    else:
        monkeypatch.setattr(quantiles, "_SOLVER", compiled.Kernel(solver.solve_rows, 10**9))
    return request.param
