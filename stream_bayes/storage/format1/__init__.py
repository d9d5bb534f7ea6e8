"""The way up from format 1, and the only place that knows it.

`upgraded` turns a stored tree into today's. Each analysis whose state has changed has a file here,
and a line in `_STAGES`. `pickles` does the same for objects that were pickled.
"""

from collections.abc import Callable

from stream_bayes.storage.format1 import audit, changes, comparison, posteriors, priors, views
from stream_bayes.support.types import State

# By section: from (its state, the whole tree in format 1) to its state now.
_STAGES: dict[str, Callable[[State, State], State]] = {
    "changes": changes.stage,
    "learn_prior": priors.stage,
    "compare": comparison.stage,
    "audit": audit.stage,
}


def upgraded(tree: State) -> State:
    new = dict(tree)
    if "posteriors" in tree:
        new["posteriors"] = posteriors.table(tree["posteriors"], tree.get("estimator", {}))
    if "stages" in tree:
        stages = tree["stages"].items()
        new["stages"] = {n: _STAGES[n](own, tree) if n in _STAGES else own for n, own in stages}
    if "sources" in tree:
        new["sources"] = {name: _source(entry) for name, entry in tree["sources"].items()}
    if "sinks" in tree:
        new["sinks"] = {name: _sink(own, tree) for name, own in tree["sinks"].items()}
    return new


def _source(entry: State) -> State:
    """Each model now reads a source in its own way, and counts the rows that it used."""
    own = {"extractor": entry["extractor"], "counts": entry.get("counts", {})}
    return {name: part for name, part in entry.items() if name != "extractor"} | {
        "models": {"": own}
    }


def _sink(own: State, tree: State) -> State:
    """A view now has a history for each model, and a file knows all of its columns."""
    if "summary" in own:
        return {"models": {"": views.history(own, tree)}}
    table = tree["posteriors"]
    facet = "category" * (table["model"]["family"] == "dirichlet_categorical")
    return own | {"leading": list(filter(None, ("source", *table["by"], table["time"], facet)))}
