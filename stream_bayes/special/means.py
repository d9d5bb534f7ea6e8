"""Averages that compiled loops share."""

import math

from stream_bayes.support.compiled import jitable


@jitable
def pool_means(n1: float, mean1: float, n2: float, mean2: float) -> tuple[float, float, float]:
    """Two groups' weight and mean, and the squared deviation that lies between them."""
    total = n1 + n2
    gap = mean2 - mean1
    # Moving from the heavier mean keeps its digits when the lighter one is a faded spike.
    first_is_heavier = n1 >= n2
    lighter, heavier = (n2, n1) if first_is_heavier else (n1, n2)
    share = lighter / (total if total > 0.0 else math.inf)
    mean = mean1 + gap * share if first_is_heavier else mean2 - gap * share
    return (total, mean, gap * share * gap * heavier)


@jitable
def median_of_three(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))
