"""What the two families share whose parameter is a rate of events, with a Gamma posterior."""

from stream_bayes.families.capabilities import Pools, Predicts, Reverts
from stream_bayes.families.mixing import blend_gammas, gamma_likelihood
from stream_bayes.special.logs import log_gamma_gain, log_gamma_integral
from stream_bayes.special.shapes.gamma import Gamma
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Params, Stats


class GammaRate(Pools, Predicts, Reverts):
    """The second statistic is the events, and the third the exposure or time that they took."""

    quantity, shape = "rate", Gamma()
    takes_all_from = 0.0
    likelihood = staticmethod(gamma_likelihood)
    blend = staticmethod(blend_gammas)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        (alpha, beta), (_, events, exposure, _) = prior, stats
        return (alpha + events, beta + exposure)

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        return log_gamma_integral(params[0], params[1])

    @staticmethod
    @jitable
    def log_gain(params: Params, stats: Stats) -> float:
        (alpha, beta), (_, events, exposure, _) = params, stats
        return log_gamma_gain(alpha, beta, events, exposure)
