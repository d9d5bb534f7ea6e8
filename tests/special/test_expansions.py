"""A wrong coefficient leaves an error of its own, lower order, which these bounds don't admit."""

import numpy as np
import pytest
from scipy import special

from stream_bayes.special.solver import cornish_fisher, fisher_t


@pytest.mark.parametrize("z", [-2, -1, 0.3, 1.5, 2])
@pytest.mark.parametrize("ratio", [1, 1.5, 4, 100])
@pytest.mark.parametrize("a", [100, 2000])
def test_cornish_fisher_errs_in_the_third_order(a, ratio, z):
    x = special.betaincinv(a, a * ratio, special.ndtr(z))
    assert abs(cornish_fisher(a, a * ratio, z) - np.log(ratio * x / (1 - x))) < 0.02 / a**3


@pytest.mark.parametrize("z", [0.3, 1, 1.5, 2])
@pytest.mark.parametrize("df", [20, 200])
def test_fisher_t_errs_in_the_fifth_order(df, z):
    assert abs(fisher_t(df, z) - special.stdtrit(df, special.ndtr(z))) < 1 / df**5
