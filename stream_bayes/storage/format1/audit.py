"""Format 1 kept an audit in unnamed columns. Fields that it lacked are left out, and start at 0."""

from typing import Any

import numpy as np

from stream_bayes.storage.format1 import pickles, posteriors
from stream_bayes.support.types import Floats, State

_KEY = (
    *("rows", "block_rows", "blocks", "began", "now", "step", "noise"),
    *("checks", "pace", "trend", "early_noise"),
)
_BLOCK = ("rows", "delay", "tried", "known", "seen")
_NOISE = ("scatter", "freedom", "last_average", "last_n")
_FOUND = (
    *("bias", "bias_scale", "bias_freedom", "flag", "worth"),
    *("truth", "truth_scale", "truth_freedom"),
)
# A bank had 8 habits, each with 2 shapes at 7 paces. The second habit is another today, and the
# others but the fifth have a smaller chance beforehand at slow paces.
_REWEIGHTING = np.tile([0.003, 0.003, 0.05, 1.0, 1.0, 1.0, 1.0], (8, 2))
_REWEIGHTING[4] = 1.0


def _records(**fields: Any) -> Any:
    shape = next(iter(fields.values())).shape
    records = np.empty(shape, [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        records[name] = values
    return records


def _named(names: tuple[str, ...], rows: Floats, first: int = 0) -> dict[str, Floats]:
    return {name: rows[..., first + at] for at, name in enumerate(names)}


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0))


def _moving_sources(old: Floats, steps: Floats, family: str, survey: bool) -> Any:
    size, first, second, _, squared_weights = np.moveaxis(old[..., :5], -1, 0)
    surplus, its_yes, its_no, yes, no = np.moveaxis(old[..., 18:23], -1, 0)
    means, rates = family == "normal_gamma", family == "beta_binomial"
    block, found = _named(_BLOCK, old, 5), _named(_FOUND, old, 34)
    weighted, ones = old[..., 10] + size, np.ones(size.shape)
    weight = _ratio(old[..., 11] + squared_weights, weighted) if survey else ones
    answers = block["seen"] + _ratio(size if means or rates else first, weight)
    # A rate's events were not counted, so the truth's share of its trials stands in.
    share = 0.5 + 0.5 * np.tanh(np.nan_to_num(found["truth"]) / 2) if rates else 1.0
    design = {"rows": steps, "n": answers if means or rates else steps, "total": answers * share}
    design |= {"effect": 1.0 + old[..., 33], "freedom": 1e9 * ones}
    paired = {"size": its_yes + its_no, "anchor_size": yes + no, "total": its_yes + surplus}
    return _records(
        size=size,
        average=first if means else _ratio(first, size),
        squares=second * means,
        weight=_ratio(squared_weights, size) if survey else ones,
        timely_size=old[..., 17] + rates * old[..., 16],
        timely_total=old[..., 16],
        paired=_records(**paired, both=its_yes + yes, expected=its_yes),
        design=_records(**design, weight=weight, weighted_size=weighted),
        screen=_records(varied=steps),
        found=_records(**found),
        **block | _named(_NOISE, old, 12),
    )


def _banks(old: Floats) -> Floats:
    banks = old.reshape(*old.shape[:2], 8, 14).copy()
    weights = banks[:, 0]
    # The second habit's weight goes to the third, which is like it. It starts anew from the first.
    weights[:, 2] += weights[:, 1]
    banks[:, :, 1], weights[:, 1] = banks[:, :, 0], 0.0
    weights *= _REWEIGHTING
    weights /= np.maximum(weights.sum((1, 2), keepdims=True), 1e-300)
    return banks.reshape(old.shape)


def stage(old: State, tree: State) -> State:
    model, sources = tree["posteriors"]["model"], old["sources"]
    family, survey = model["family"], model["survey"]
    latest = _named(("step", "n", "key_step"), old["latest"])
    new = {"anchor": old["anchor"], "latest": _records(**latest)}
    if "banks" not in old:
        rows = posteriors.named(sources.reshape(-1, sources.shape[-1]), family)["rows"]
        is_cut = ~np.isclose(sources[..., 0], sources[..., 6], rtol=1e-9, atol=0)
        return new | {
            "samples": _records(flag=sources[..., 5], cut=is_cut),
            "statistics": rows.reshape(sources.shape)[..., : 4 + survey],
        }
    return new | {
        "keys": _records(**_named(_KEY, old["keys"])),
        "sources": _moving_sources(sources, latest["step"], family, survey),
        "banks": _banks(old["banks"]),
    }


def pickled(old: State) -> tuple[State, State, State | None]:
    """From the attributes of an `Audit`: the states of its table, its stage and its times."""
    table, own = old["_run"].posteriors, old["_run"].stage
    layout, model = vars(table.layout), table.layout.model
    described = {"model": vars(model) | {"family": model.family.name}, "keys": table.index.keys}
    described |= {"table": pickles.table_arrays(table.table)}
    described |= {"last_times": {"spellings": table._last_times._parts[0]}}
    arrays = {name: pickles.used(array) for name, array in own._arrays.items()}
    return (
        posteriors.table(layout | described, {}),
        stage(arrays | {"anchor": own._anchor}, {"posteriors": described}),
        pickles.times_state(old["_times"]),
    )
