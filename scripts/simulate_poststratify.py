"""Seeded coverage of the population's interval on skewed panels, as in docs/surveys.md.

python -m scripts.simulate_poststratify [RUNS]
"""

import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from scripts.simulation import print_table
from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    poststratify,
)


@dataclass(frozen=True)
class Panel:
    """A cell's level is a sum of effects: one for each of its factors, and one of its own."""

    kind: str = "rate"
    factors: tuple = (6, 4, 5)
    answers: int = 2000
    level: float = -0.5
    spread: float = 0.6  # the standard deviation of the cells' levels
    skew: float = 1.0  # of the log of the chance to be in the panel
    link: float = 0.8  # the correlation of those two


PANELS = {
    "Rate, 8 cells": Panel(factors=(4, 2)),
    "Rate, 120 cells": Panel(),
    "Rate, 120 cells, 300 answers": Panel(answers=300),
    "Rate, 120 cells, twice the skew": Panel(skew=2),
    "Rate, 1,000 cells": Panel(factors=(10, 10, 10)),
    "Rate, 1,000 cells, twice the skew": Panel(factors=(10, 10, 10), skew=2),
    "Rate, a skew that is unrelated to the answer": Panel(link=0),
    "Rate, all cells alike": Panel(spread=0),
    "Rate near 2%, higher where the panel is thin": Panel(level=-4, link=-0.8),
    "Rate near 2%, twice the skew": Panel(level=-4, link=-0.8, skew=2),
    "Mean, 120 cells": Panel("mean"),
    "Mean, 120 cells, twice the skew": Panel("mean", skew=2),
    "Count, higher where the panel is thin": Panel("count", link=-0.8),
    "The first of three categories": Panel("category"),
}
MODELS = {
    "rate": BetaBinomial,
    "mean": NormalGamma,
    "count": GammaPoisson,
    "category": DirichletCategorical,
}


def draw(panel, random):
    """The answers, the census and the population's true value."""
    places = np.indices(panel.factors).reshape(len(panel.factors), -1)

    def effects():
        shared = sum(random.normal(size=n)[at] for n, at in zip(panel.factors, places, strict=True))
        every = shared + random.normal(size=places.shape[1])
        return (every - every.mean()) / every.std()

    people, z = np.exp(0.6 * effects()), effects()
    keenness = panel.link * z + np.sqrt(1 - panel.link**2) * effects()
    chances = people * np.exp(panel.skew * keenness)
    cells = random.choice(len(z), panel.answers, p=chances / chances.sum())
    truths = {"mean": np.asarray, "count": np.exp}.get(panel.kind, expit)(
        panel.level + panel.spread * z
    )
    if panel.kind == "mean":
        x = random.normal(truths[cells])
    elif panel.kind == "count":
        x = random.poisson(truths[cells])
    else:
        x = random.random(len(cells)) < truths[cells]
    if panel.kind == "category":
        x = np.where(x, "first", random.choice(["second", "third"], len(x)))
    census = pl.DataFrame({"cell": np.arange(len(z)), "people": people})
    return pl.DataFrame({"cell": cells, "x": x}), census, np.average(truths, weights=people)


def scores(panel, runs, learn_prior, seed=0):
    """The coverage, the RMSE and the median width; then the RMSE of the raw and of the classical
    weighted mean, which drops empty cells, and the share of the population in those."""
    random, found = np.random.default_rng(seed), []
    for _ in range(runs):
        answers, census, truth = draw(panel, random)
        is_categorical = panel.kind == "category"
        table = PosteriorTable(MODELS[panel.kind](), "cell", learn_prior and not is_categorical)
        table.update_many(answers, "x")
        rows = poststratify(table, census, "people")
        if is_categorical:
            rows, answers = (
                rows.filter(category="first"),
                answers.with_columns(pl.col("x") == "first"),
            )
        row = rows.row(0, named=True)
        cells = answers.group_by("cell").agg(pl.mean("x")).join(census, on="cell")
        estimates = (
            row["mean"],
            answers["x"].mean(),
            np.average(cells["x"], weights=cells["people"]),
        )
        covers, width = row["lower"] <= truth <= row["upper"], row["upper"] - row["lower"]
        found.append((covers, width, row["unanswered"], *(np.array(estimates) - truth) ** 2))
    covers, widths, unanswered, *squares = np.array(found).T
    ours, raw, classical = np.sqrt(np.mean(squares, axis=1))
    return covers.mean(), ours, np.median(widths), raw, classical, unanswered.mean()


def lines(runs):
    for name, panel in PANELS.items():
        coverage, error, width, raw, classical, unanswered = scores(panel, runs, True)
        figures = (f"{figure:.3f}" for figure in (raw, classical, error, width))
        yield (
            name,
            f"{unanswered:.0%}",
            *figures,
            f"{coverage:.1%}",
            f"{scores(panel, runs, False)[0]:.1%}",
        )


if __name__ == "__main__":
    header = ("Panel", "Unanswered", "RMSE, raw", "RMSE, classical", "RMSE", "Width", "Coverage")
    print_table((*header, "Coverage, no `learn_prior`"), lines(int([*sys.argv, 400][1])))
