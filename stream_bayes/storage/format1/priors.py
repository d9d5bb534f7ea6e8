"""Format 1 stored one learned prior, and no mixture. That prior serves until the next fit."""

import numpy as np

from stream_bayes.support.types import State


def stage(old: State, tree: State) -> State:
    family, prior = old["model"]["family"], old["model"]["prior"]
    learned = None
    if prior != tree["posteriors"]["model"]["prior"]:
        alpha, beta = prior["alpha"], prior["beta"]
        if family == "normal_gamma":
            terms = [prior["mu"], prior["kappa"], beta / alpha, 2.0 * alpha]
        else:
            total, size = {
                "beta_binomial": (alpha, alpha + beta),
                "gamma_poisson": (alpha, beta),
                "gamma_exponential": (beta, alpha),
            }[family]
            terms = [total / size, size, 1.0, 2.0]
        mixture = {"terms": np.array(terms), "priors": np.empty((0, 0))}
        learned = {"prior": prior, "mixture": mixture}
    return {"learned": learned, "seen": old["seen"], "next_fit": old["next_fit"]}
