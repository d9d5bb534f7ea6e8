"""`LinearThompson` beside River's LinUCB and bayesianbandits, in regret and in time."""

import time

import numpy as np
from river import bandit

from benchmarks.harness import Result
from stream_bayes import LinearThompson

# Each is the kind of world, its arms and its features.
WORLDS = [
    ("amounts", 3, 3),
    ("amounts", 40, 5),
    ("clicks", 5, 5),
    ("rare clicks", 5, 5),
    ("unscaled", 5, 5),
    ("segments", 5, 6),
]


def world(kind, arms, features, rounds, seed):
    """Contexts, and each arm's expected and drawn reward in each."""
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(rounds, features))
    if kind == "segments":
        contexts = np.eye(features)[rng.integers(features, size=rounds)]
    means = contexts @ rng.normal(size=(features, arms)) + rng.normal(size=arms)
    rewards = means + rng.normal(size=means.shape)
    if kind.endswith("clicks"):
        means = 1 / (1 + np.exp(-means if kind == "clicks" else 3 - means / 4))
        rewards = (rng.random(means.shape) < means).astype(float)
    if kind == "unscaled":
        contexts = (contexts + 3) * 10.0 ** rng.integers(-1, 4, features)
    return np.column_stack([contexts, np.ones(rounds)]), means, rewards  # the peers' intercept


def river_pulls(policy, contexts, rewards):
    arms, pulls = list(range(rewards.shape[1])), []
    for row, paid in zip(contexts.tolist(), rewards.tolist(), strict=True):
        context = dict(enumerate(row))
        pulls.append(arm := policy.pull(arms, context))
        policy.update(arm, context, paid[arm])
    return pulls


def ours(contexts, rewards, seed):
    return river_pulls(LinearThompson(seed=seed), contexts, rewards)


def lin_ucb(contexts, rewards, seed):
    return river_pulls(bandit.LinUCBDisjoint(seed=seed), contexts, rewards)


def bayesian_bandits(contexts, rewards, seed):
    import bayesianbandits as bb

    arms = [bb.Arm(arm, learner=bb.NormalInverseGammaRegressor()) for arm in range(len(rewards.T))]
    agent, pulls = bb.ContextualAgent(arms, bb.ThompsonSampling(), random_seed=seed), []
    for context, paid in zip(contexts[:, None], rewards, strict=True):
        pulls += agent.pull(context)
        agent.update(context, paid[pulls[-1:]])
    return pulls


def play(policy, shape, rounds, seeds):
    """The mean regret, and the processor's microseconds for a round."""
    regret = seconds = 0.0
    for seed in range(seeds):
        contexts, means, rewards = world(*shape, rounds, seed)
        start = time.process_time()
        pulls = policy(contexts, rewards, seed)
        seconds += time.process_time() - start
        regret += (means.max(axis=1) - means[np.arange(rounds), pulls]).sum()
    return regret / seeds, seconds / seeds / rounds * 1e6


def cases(bench):
    rounds, peers = (
        bench.rows(1000),
        {"LinUCBDisjoint": lin_ucb, "bayesianbandits": bayesian_bandits},
    )
    play(ours, WORLDS[1], 3000, 1)  # load the kernels
    for shape in WORLDS:
        work = "LinearThompson, {}, {} arms, {} features".format(*shape)
        seeds = 2 if shape[1] > 10 else 6
        regret, took = play(ours, shape, rounds, seeds)
        for name, peer in peers.items():
            peers_regret, peer_took = play(peer, shape, rounds, seeds)
            yield Result(f"{work}: regret", regret, "reward", name, peers_regret, "1x")
            yield Result(f"{work}: a round", took, "µs", name, peer_took, "2x")
