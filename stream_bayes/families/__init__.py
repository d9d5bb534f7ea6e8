"""The maths, one file per family. It knows nothing of River, files or frames."""

from stream_bayes.families.base import Family
from stream_bayes.support.registry import Registry

__all__ = ["FAMILIES", "Family", "register"]

FAMILIES = Registry[Family](
    __name__,
    beta_binomial="beta_binomial:BetaBinomialFamily",
    normal_gamma="normal_gamma:NormalGammaFamily",
    gamma_poisson="gamma_poisson:GammaPoissonFamily",
    gamma_exponential="gamma_exponential:GammaExponentialFamily",
    dirichlet_categorical="dirichlet_categorical:DirichletCategoricalFamily",
    quantile="quantile:QuantileFamily",
)


def register(family: type[Family]) -> type[Family]:
    """A class decorator, after which configs and saved states know this family by its name."""
    FAMILIES.add(family.name, family)
    return family
