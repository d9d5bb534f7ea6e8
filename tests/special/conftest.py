import pytest

from stream_bayes.special import quantiles, solver
from stream_bayes.support import compiled


@pytest.fixture
def compiled_mode(monkeypatch):
    monkeypatch.setattr(compiled, "_always", True)


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request, monkeypatch):
    if request.param == "compiled":
        request.getfixturevalue("compiled_mode")
    else:
        monkeypatch.setattr(compiled, "_always", False)
        monkeypatch.setattr(quantiles, "_SOLVER", compiled.Kernel(solver.solve_rows, 10**9))
    return request.param
