"""A family from outside the package: the chance of success, from the failures before each one."""

from typing import ClassVar

from stream_bayes.estimators.scalar import ScalarEstimator
from stream_bayes.families import Family, register
from stream_bayes.special.shapes.beta import Beta, beta_moments
from stream_bayes.support.compiled import jitable


@register
class GeometricFamily(Family):
    name, quantity, shape = "geometric", "chance", Beta()
    defaults: ClassVar = {"alpha": 1.0, "beta": 1.0}
    statistics = ("n", "failures")

    @staticmethod
    @jitable
    def accepts(value, size):
        return (value >= 0.0) & (value <= 1e150)

    def objection(self, value, size):
        return "is not a number of failures"

    @staticmethod
    @jitable
    def lift(value, size, weight):
        return (weight, weight * value)

    @staticmethod
    @jitable
    def posterior(prior, stats):
        (alpha, beta), (n, failures) = prior, stats
        return (alpha + n, beta + failures)

    moments = staticmethod(beta_moments)


class Geometric(ScalarEstimator):
    family = GeometricFamily
