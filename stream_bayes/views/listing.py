"""The pages' table: its rows, and which of them a search and a sort order give.

A report has no server, so `web/modules/stored.js` searches and sorts its rows by the same rules.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.views.scene import Scene, highest

_FIGURE_DIGITS = 6  # of an interval's width, or of a figure that has none
_MOST_DECIMALS = 22  # larger powers of ten are not exact
# The analyses' figures that the table shows, under these headings.
HEADINGS = {
    "prob_best": "Chance of being best",
    "lift": "Lift",
    "lift_lower": "Lift, at least",
    "lift_upper": "Lift, at most",
    "anytime_lower": "Lift, at least",
    "anytime_upper": "Lift, at most",
    "expected_loss": "Expected loss",
    "bias": "Bias",
    "bias_lower": "Bias, at least",
    "bias_upper": "Bias, at most",
    "effective_n": "Worth, in unbiased answers",
}


def keys_of(scene: Scene, places: Ids) -> pl.Series:
    """Each series' names as a list. They identify it in a page, and in a link to one."""
    names = pl.DataFrame([column[places] for column in scene.plain_names])
    return names.select(key=pl.concat_list(pl.all())).to_series()


def places_of(scene: Scene, keys: Sequence[Sequence[str]]) -> Ids:
    """Where these keys are in the scene, leaving out unknown and repeated ones."""
    names, places = scene.plain_names, []
    for key in keys:
        if len(key) == names.width:
            same = ((column == part).to_numpy() for column, part in zip(names, key, strict=True))
            places += np.flatnonzero(np.logical_and.reduce(list(same))).tolist()
    return np.array(list(dict.fromkeys(places)), np.int64)


def figures_of(scene: Scene) -> list[str]:
    """Of a lift's two intervals, that of the readout if there is one: it holds at any stop."""
    known = (n for n in HEADINGS if n in scene.extras.columns and scene.extras[n].count())
    return list({HEADINGS[name]: name for name in known}.values())


def rows_of(scene: Scene, places: Ids) -> pl.DataFrame:
    latest = scene.bounded(scene.latest(places))
    with np.errstate(invalid="ignore"):
        widths = latest["upper"] - latest["lower"]
    words = scene.flags | {"control": controls(scene), "anchor": anchors(scene)}
    flags = (pl.when(pl.Series(f[places])).then(pl.lit(word)) for word, f in words.items())
    figures = {
        name: scene.extras[name][places].cast(float).to_numpy() for name in figures_of(scene)
    }
    return pl.select(
        keys_of(scene, places),
        *(rounded(name, latest[name], widths) for name in ("mean", "lower", "upper")),
        rounded("n", latest["n"], np.ones(len(places))),
        *(rounded(name, values, abs(values)) for name, values in figures.items()),
        flags=pl.concat_str(flags, separator=" ", ignore_nulls=True),
    )


def rounded(name: str, values: Floats, scales: Floats, digits: int = _FIGURE_DIGITS) -> pl.Series:
    """To so many digits of each one's scale, if it has any. What is not finite becomes null."""
    with np.errstate(all="ignore"):
        decimals = np.maximum(digits - 1 - np.floor(np.log10(scales)), 0)
        factors = 10**decimals
        usable = np.isfinite(scales) & (decimals <= _MOST_DECIMALS)
        values = np.where(usable, np.round(values * factors) / factors, values)
    return pl.Series(name, np.where(np.isfinite(values), values, np.nan), nan_to_null=True)


def matching(scene: Scene, search: str) -> tuple[Ids, Ids]:
    """The places whose name is the search, and the others whose name holds each of its words."""
    if not (search := search.strip().lower()):
        return np.empty(0, np.int64), np.arange(len(scene))
    parts = pl.DataFrame([scene.plain_names[name].str.to_lowercase() for name in scene.telling])
    label = pl.concat_str(pl.all(), separator=" / ") if parts.width > 1 else pl.first()
    found = parts.select(
        exact=pl.any_horizontal(label == search, pl.all() == search),
        holds=pl.all_horizontal(label.str.contains(word, literal=True) for word in search.split()),
    )
    exact, holds = (column.to_numpy() for column in found)
    return np.flatnonzero(exact), np.flatnonzero(holds & ~exact)


def ordered(scene: Scene, places: Ids, sort: str, limit: int) -> Ids:
    """The first places by the column `sort`, or from the top if a minus comes before it.
    Rows with no figure come last."""
    name, sign = sort.removeprefix("-"), 1 if sort.startswith("-") else -1
    values = _sortable(scene, name, places) if len(places) else None
    if values is None:
        return scene.foremost(limit, places)
    merits = np.where(np.isfinite(values), sign * values, -np.inf)
    return places[highest(merits, np.arange(len(places)), limit)]


def _sortable(scene: Scene, name: str, places: Ids) -> Floats | None:
    if name in ("n", "mean"):
        return (scene.sizes if name == "n" else scene.means)[places]
    if name in ("lower", "upper"):
        return np.asarray(scene.bounded(scene.latest(places))[name])
    if name in figures_of(scene):
        return scene.extras[name][places].cast(float).to_numpy()
    if name != "name":
        return None
    parts = pl.DataFrame([scene.plain_names[column][places] for column in scene.telling])
    label = pl.concat_str(pl.all(), separator=" / ").str.to_lowercase()
    # Padded with zeros, so that host-9 comes before host-10.
    label = label.str.replace_all("[0-9]+", "0" * 19 + "$0").str.replace_all("0*([0-9]{20})", "$1")
    return parts.select(label.rank("dense").cast(float)).to_series().to_numpy()


def events_of(scene: Scene, events: pl.DataFrame) -> pl.DataFrame:
    """Some of the scene's events as the pages take them."""
    keys = keys_of(scene, events["place"].to_numpy())
    events = scene.dated(events).drop("series", "place", "last", "again").with_columns(keys)
    return events.with_columns(pl.when(cs.float().is_finite()).then(cs.float()))


def controls(scene: Scene) -> Flags:
    """The arms that take part in a comparison and have no lift, since it is measured from them."""
    if not {"prob_best", "lift"} <= set(scene.extras.columns):
        return np.zeros(len(scene), np.bool_)
    return (scene.extras["prob_best"].is_not_null() & scene.extras["lift"].is_null()).to_numpy()


def anchors(scene: Scene) -> Flags:
    """The source that an audit trusts. Any other's bias has a bound, if only an infinite one."""
    if "bias_upper" not in scene.extras.columns:
        return np.zeros(len(scene), np.bool_)
    return scene.extras["bias_upper"].is_null().scatter(scene.combined, False).to_numpy()


def lift_is_relative(scene: Scene) -> bool:
    return bool(scene.family and getattr(scene.family.shape, "relative", False))
