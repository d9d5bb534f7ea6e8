"""One fixed division of the number line, fine enough to know any value to within 1%.

The edges are 0 and round decimal numbers, among them every number with two significant digits.
Each edge is a bucket by itself, and so is each gap between two. Small whole numbers and round
thresholds are therefore counted exactly. Buckets are numbered from the lowest: bucket `2 * i` is
`edges[i]`, and bucket `2 * i + 1` is the gap above it. Stored states rely on this numbering.

>>> edges, index = division()
>>> np.array([ends(edges, bucket_of(edges, index, x)) for x in (500, 12292, -0.1234)]).tolist()
[[500.0, 500.0], [12200.0, 12400.0], [-0.124, -0.122]]
"""

import functools
import math

import numpy as np

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids

# The leading digits of a decade's edges. No gap is wider than a 60th of its lower edge.
_DIGITS = (*range(100, 120), *range(120, 300, 2), *range(300, 600, 5), *range(600, 1000, 10))
_DECADES = 150  # on each side of 1
_SMALLEST, _LARGEST = 2.0**-500, 2.0**499  # a little further out than the edges
# The floats that differ only in so many last bits make a cell, too narrow to hold two edges.
_BITS = 44
_FIRST_CELL, _LAST_CELL = (np.array([_SMALLEST, _LARGEST]).view(np.int64) >> _BITS).tolist()


@functools.cache
def division() -> tuple[Floats, Ids]:
    """The edges, from -inf to inf, and an index to them for `bucket_of`. For each cell, the index
    has the place of the first edge from the cell's start on."""
    # Read from text, so that an edge is the very float that its digits give in a user's file.
    texts = (f"{d}e{power - 2}" for power in range(-_DECADES, _DECADES) for d in _DIGITS)
    positive = np.array([*map(float, texts), float(f"1e{_DECADES}"), math.inf])
    edges = np.concatenate([-positive[::-1], [0.0], positive])
    starts = np.arange(_FIRST_CELL, _LAST_CELL + 1) << _BITS
    return edges, np.searchsorted(edges, starts.view(np.float64))


@jitable
def bucket_of(edges: Floats, index: Ids, value: float) -> int:
    zero = len(edges) - 1
    if value == 0.0:
        return zero
    size = np.float64(min(max(abs(value), _SMALLEST), _LARGEST))
    edge = int(index[(size.view(np.int64) >> _BITS) - _FIRST_CELL])
    bucket = 2 * edge - 1 + int(size >= edges[edge]) + int(size > edges[edge])
    return bucket if value > 0.0 else 2 * zero - bucket


@jitable
def ends(edges: Floats, bucket: int) -> tuple[float, float]:
    return edges[bucket // 2], edges[(bucket + 1) // 2]
