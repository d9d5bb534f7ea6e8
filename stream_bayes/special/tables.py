"""Piecewise polynomials that stand in for the solver, fitted the first time a row needs them.

A cell spans one octave of each parameter. Its polynomial depends on the cell and on q alone, so a
result never depends on the rows that came before it.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev

from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids

_DEGREE = 11  # odd, for `_read_curve`
_TOLERANCE = 2e-11  # for the terms of the next degree, which the polynomial leaves out
_OCTAVES = 64  # the first and the last also take all that is out of range, and are never fitted
_FIRST_EXPONENT = -12

# In an octave, _SCALES[octave] / sqrt(parameter) − _SHIFT runs from 1 to −1. The quantile is
# nearly a polynomial in that.
_SHIFT = 3 + 2 * math.sqrt(2)
_SCALES = (_SHIFT + 1) * np.sqrt(np.ldexp(1.0, np.arange(_OCTAVES) + _FIRST_EXPONENT))


@jitable
def _octave(bits: int) -> int:
    return min(max((bits >> 52) - 1023 - _FIRST_EXPONENT, 0), _OCTAVES - 1)


@jitable
def _position(parameter: float, octave: int) -> float:
    return float(_SCALES[octave] / math.sqrt(parameter) - _SHIFT)


def _read_curve(
    a: Floats, a_bits: Ids, fitted: Flags, terms: Floats, out: Floats, start: int
) -> tuple[int, int]:
    """Fill `out` from `start` on. Stops at a cell that isn't fitted, and returns row and cell."""
    for row in range(start, len(out)):
        cell = _octave(a_bits[row])
        if not fitted[cell]:
            return row, cell
        u = _position(a[row], cell)
        odd, even = terms[cell, 0], terms[cell, 1]  # two short chains overlap in the processor
        for term in range(2, _DEGREE, 2):
            odd = odd * (u * u) + terms[cell, term]
            even = even * (u * u) + terms[cell, term + 1]
        out[row] = odd * u + even
    return len(out), 0


def _read_surface(
    a: Floats,
    a_bits: Ids,
    b: Floats,
    b_bits: Ids,
    fitted: Flags,
    terms: Floats,
    out: Floats,
    start: int,
) -> tuple[int, int]:
    """As `_read_curve`, for two parameters."""
    for row in range(start, len(out)):
        a_octave, b_octave = _octave(a_bits[row]), _octave(b_bits[row])
        cell = a_octave * _OCTAVES + b_octave
        if not fitted[cell]:
            return row, cell
        u, v = _position(a[row], a_octave), _position(b[row], b_octave)
        total = 0.0
        for degree in range(_DEGREE + 1):
            first = degree * (degree + 1) // 2
            inner = terms[cell, first]
            for term in range(1, _DEGREE + 1):  # a fixed count, so that the compiler unrolls it
                if term <= degree:
                    inner = inner * v + terms[cell, first + term]
            total = total * u + inner
        out[row] = total
    return len(out), 0


_READERS: dict[int, Kernel[..., tuple[int, int]]] = {
    1: Kernel(_read_curve, interpreted_rows=0, allocates=False),
    2: Kernel(_read_surface, interpreted_rows=0, allocates=False),
}


class _Fit:
    """The linear maps from values at Chebyshev nodes to a polynomial in Horner order."""

    def __init__(self, dimensions: int) -> None:
        size = _DEGREE + 2
        nodes = chebyshev.chebpts1(size)
        self.nodes = np.array(list(product(nodes, repeat=dimensions))).T.copy()
        orders = np.array(list(product(range(size - 1, -1, -1), repeat=dimensions)))
        kept, left_out = orders[orders.sum(1) <= _DEGREE], orders[orders.sum(1) == _DEGREE + 1]
        weights = chebyshev.chebvander(nodes, size - 1).T * 2 / size
        weights[0] /= 2
        powers = np.zeros((size, size))
        for order in range(size):
            powers[: order + 1, order] = chebyshev.cheb2poly([0] * order + [1])
        node_ids = size - 1 - orders
        self._to_series = weights[kept[:, None], node_ids].prod(2)
        self._to_error = weights[left_out[:, None], node_ids].prod(2)
        self._to_powers = powers[kept[:, None], kept].prod(2)
        self.size = len(kept)

    def terms(self, values: Floats) -> Floats | float:
        """The polynomial's coefficients, or NaN where none is accurate enough."""
        if not np.abs(_times(self._to_error, values)).sum() < _TOLERANCE:
            return math.nan
        return _times(self._to_powers, _times(self._to_series, values))


def _times(matrix: Floats, vector: Floats) -> Floats:
    # BLAS may round differently from run to run, with alignment and the number of threads.
    return np.add.reduce(matrix * vector, axis=1)  # type: ignore[no-any-return]


_fit_for = cache(_Fit)


class Interpolant:
    """A fast copy of `solve`, a smooth function of one or two positive parameters."""

    def __init__(self, solve: Callable[..., Floats], dimensions: int) -> None:
        self._solve = solve
        self._fit = _fit_for(dimensions)
        self._shape = (_OCTAVES,) * dimensions
        self._fitted = np.zeros(_OCTAVES**dimensions, np.bool_)
        self._terms = np.empty((len(self._fitted), self._fit.size))

    def __call__(self, *parameters: Floats) -> Floats:
        """Takes contiguous arrays that are not empty."""
        out = np.empty(len(parameters[0]))
        read = _READERS[len(parameters)].for_rows(len(out))
        columns = [view for p in parameters for view in (p, p.view(np.int64))]
        fitted = self._fitted.copy()  # a kernel must not see another thread's half-written cell
        row, cell = read(*columns, fitted, self._terms, out, 0)
        while row < len(out):
            self._terms[cell] = self._fit_cell(cell)
            fitted[cell] = self._fitted[cell] = True
            row, cell = read(*columns, fitted, self._terms, out, row)
        (left,) = np.isnan(out).nonzero()
        if len(left):
            out[left] = self._solve(*(p[left] for p in parameters))
        return out

    def _fit_cell(self, cell: int) -> Floats | float:
        octaves = list(np.unravel_index(cell, self._shape))
        if 0 in octaves or _OCTAVES - 1 in octaves:
            return math.nan
        parameters = (_SCALES[octaves, None] / (self._fit.nodes + _SHIFT)) ** 2
        return self._fit.terms(self._solve(*parameters))
