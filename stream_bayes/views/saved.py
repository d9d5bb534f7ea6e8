"""Scenes from a trajectory that a file sink wrote, read in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from stream_bayes.analysis.alerts.stage import SEPARATOR
from stream_bayes.errors import InputError, suggestion
from stream_bayes.families import FAMILIES
from stream_bayes.rules.times import TimeParser
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import KeyedArray
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.measures import DEFAULT_MEASURES, EXACT_MEASURES, line_of, measure_names
from stream_bayes.table.rows import FUSED, MODEL, POPULATION
from stream_bayes.views.events import EventLog
from stream_bayes.views.rebuilt import rebuild
from stream_bayes.views.scene import Scene, Setting
from stream_bayes.views.summary import POINT, Points, Summary, blank_points

# Given columns and those of them that are numbers, yields the file's frames from its start.
Reader: TypeAlias = Callable[[Sequence[str], frozenset[str]], Iterable[pl.DataFrame]]

_FIGURES = (
    *("bias", "bias_lower", "bias_upper", "effective_n", "change_step", "surprise"),
    *("prob_best", "lift", "lift_lower", "lift_upper", "expected_loss"),
)
_FLAGS = ("anomaly", "biased", "changed", "decided", "winner")
_FACETS = ("category", "q")
_FLAG_RULE = r"(^| )(anomaly|changed|decided|winner|beats_control)$"
_TEXTS = ("alert", "alert_ended")
_NUMBERS = frozenset((*DEFAULT_MEASURES, *_FIGURES))


def saved_scenes(
    headers: Sequence[Sequence[str]], read: Reader, time: str | None, truth: float | None
) -> tuple[Scene, ...]:
    """One for each model. JSON Lines have a header for each, and other formats one for all.
    `time` names the time column, is "" if there is none, and is None to let the rows tell."""
    named, header = list(headers[0][:2]) == [MODEL, "source"], [*itertools.chain(*headers)]
    if "source" not in header[: 1 + named] or "mean" not in header:
        raise InputError(
            "this is not a trajectory: one starts with the column `source`, and has `mean`. "
            "A file sink or `stream-bayes fit --output` writes one."
        )
    measures = _NUMBERS.union(*(measure_names(FAMILIES[n].from_terms({})) for n in FAMILIES.names))
    measures |= {*_FLAGS, *_TEXTS, *filter(line_of, header)}
    starts = (itertools.takewhile(lambda n: n not in measures, own[named:]) for own in headers)
    leading = list(dict.fromkeys(itertools.chain(*starts)))
    wanted = [name for name in (*DEFAULT_MEASURES, *_FIGURES, *_FLAGS, *_TEXTS) if name in header]
    if time and time not in leading[1:]:
        raise InputError(f"the time cannot be {time!r}. {suggestion(time, leading[1:])}")
    scenes = []
    for model, own in (_leading_by_model(leading, read) if named else {"": leading}).items():
        rows = partial(_rows_of, model, read) if named else read
        its_time = _time_column(own, wanted, rows) if time is None else time * (time in own)
        gatherer = _Gatherer([name for name in own if name != its_time], its_time, wanted)
        for frame in rows([*own, *wanted], _NUMBERS.intersection(wanted)):
            gatherer.add(frame)
        scenes.append(gatherer.scene(model, truth))
    if not scenes:
        raise InputError("this trajectory has no rows")
    return tuple(scenes)


def with_unended_alerts(scene: Scene) -> Scene:
    """Where the rules are not at hand, an alert counts as open until the log has its end."""
    if not len(alerts := scene.events.filter(kind="alert")):
        return scene
    # A rule has no end if it is named for a flag, names a winner, or fires again with no end.
    alerts = alerts.with_columns(won=scene.flags["winner"][alerts["place"].to_numpy()])
    unending = pl.col("end_step").is_null() & (pl.col("won") | pl.col("again"))
    is_news = pl.col("rule").str.contains(_FLAG_RULE) | unending.any().over("rule")
    has_ended = pl.col("end_step").is_not_null().any().over("rule")
    passing = alerts.filter(is_news & ~has_ended)["rule"].unique(maintain_order=True)
    unended = alerts.filter("last").group_by("place").agg(pl.col("rule").str.join(SEPARATOR))
    column = pl.Series("alert", dtype=pl.String).clear(len(scene))
    extras = pl.DataFrame([*scene.extras, column.scatter(unended["place"], unended["rule"])])
    return replace(scene, extras=extras, setting=replace(scene.setting, passing=tuple(passing)))


def _leading_by_model(leading: list[str], read: Reader) -> dict[str, list[str]]:
    """Several models' rows have the keys of them all. Each leaves the others' empty."""
    used: dict[str, set[str]] = {}
    for frame in read([MODEL, *leading], frozenset()):
        filled = _texts(frame, [MODEL, *leading]).group_by(MODEL, maintain_order=True)
        for model, *flags in filled.agg((pl.all() != "").any()).rows():
            used.setdefault(model, {"source"}).update(itertools.compress(leading, flags))
    leading = sorted(leading, key=_FACETS.__contains__)
    return {model: [name for name in leading if name in own] for model, own in used.items()}


def _rows_of(
    model: str, read: Reader, columns: Sequence[str], numeric: frozenset[str]
) -> Iterator[pl.DataFrame]:
    for frame in read([MODEL, *columns], numeric):
        if len(own := frame.filter(pl.col(MODEL).cast(pl.String) == model)):
            yield own


def _time_column(leading: list[str], rest: Sequence[str], read: Reader) -> str:
    """The last leading column is a time, not a key, if the counting goes on when it changes."""
    facets = ["category", *["q"] * (leading[-1] == "q" and _holds_quantiles(read))]
    *keys, last = [name for name in leading if name not in facets]
    counter = next((name for name in ("step", "n") if name in rest), None)
    if not keys:
        return ""
    for frame in read([*leading, *filter(None, [counter])], frozenset()):
        if not len(frame):
            continue
        groups = KeyIndex().ids(_texts(frame, keys))
        order = np.argsort(groups, kind="stable")
        spellings = KeyIndex().ids(_texts(frame, [last]))[order]
        moved = (np.diff(groups[order]) == 0) & (np.diff(spellings) != 0)
        if not moved.any():
            continue
        times = _seconds(TimeParser(), frame[last])[order]
        counts = frame[counter].cast(float, strict=False).to_numpy()[order] if counter else times
        if np.isnan(times).any():  # in a spelling of the user's own, so only steps can tell
            going_on = np.diff(counts) == 1
        elif counter == "n" and (counts % 1).any():  # forgetting holds n still
            going_on = np.diff(times) > 0
        else:
            going_on = np.diff(counts) > 0
        return last if going_on[moved].all() else ""
    return ""


def _holds_quantiles(read: Reader) -> bool:
    """Whether the column `q` is that of a list of quantiles, and no user's own."""
    firsts = (frame["q"].cast(float, strict=False) for frame in read(["q"], frozenset()))
    return bool(next(firsts, pl.Series([0])).is_between(0, 1, "none").fill_null(False).all())


def _seconds(parser: TimeParser, column: pl.Series) -> Floats:
    """NaN for times that need the run's `time_format`. The views then count rows instead."""
    try:
        return parser.parse(column)[0]
    except InputError:
        return np.full(len(column), np.nan)


def _texts(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([frame[name].cast(pl.String).fill_null("") for name in names])


class _Gatherer:
    def __init__(self, keys: list[str], time: str, columns: list[str]) -> None:
        self._keys, self._time, self._columns = keys, time, columns
        self._index, self._times, self._summary = KeyIndex(), TimeParser(), Summary()
        self._latest, self._log = KeyedArray(dtype=POINT), EventLog()
        self._extras: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        if not len(frame):
            return
        series = self._index.ids(_texts(frame, self._keys))
        latest = self._latest.grow(len(self._index))
        values = pl.DataFrame([_typed(frame[name]) for name in self._columns])
        if "step" not in self._columns:
            counted = pl.DataFrame({"s": series}).select(pl.col("s").cum_count().over("s"))
            values = values.with_columns(step=latest["step"][series] + counted["s"].to_numpy())
        if values["step"].has_nulls():
            raise InputError("a row of this trajectory has no `step`")
        describe = partial(self._points, frame, values)
        self._summary.add(series, values["mean"].to_numpy(), describe)
        self._log = self._log.after(series, values.to_dict(), describe)

        last = np.flatnonzero(pl.Series(series).is_last_distinct().to_numpy())
        latest[series[last]] = describe(last)
        extras = values.drop(DEFAULT_MEASURES, strict=False)
        if extras.width:
            self._extras.append(extras[last].with_columns(series=series[last]))
            if sum(map(len, self._extras)) > 2 * len(self._index):
                self._extras = [self._latest_extras()]

    def scene(self, name: str, truth: float | None) -> Scene:
        if not len(self._index):
            raise InputError("this trajectory has no rows")
        self._summary.thin()
        history, latest = self._summary.points, self._latest.used
        latest["series"] = series = np.arange(len(latest))
        # A CSV has an apostrophe before any key that a spreadsheet would take for a formula.
        names = self._index.keys.select(pl.all().str.replace(r"^'([=+\-@\t\r])", "$1"))
        family, caveat = rebuild(
            history, latest, fused=names["source"].is_in([FUSED, POPULATION]).to_numpy()
        )
        if names.columns[-1] == "category":
            caveat += " Each category stands as of its own last row."
        extras = self._latest_extras().drop("series") if self._extras else pl.DataFrame()
        extras = extras.drop(_TEXTS, strict=False)
        extras = pl.DataFrame([column for column in extras if column.count()])
        setting = Setting(
            name, "", self._time or None, self._times.kind, truth=truth, caveat=caveat
        )
        figures = latest["n"], latest["mean"], extras, latest.take
        scene = Scene(names, series, *figures, history, self._log, family, setting)
        # Without that column, the file does not say which alerts still hold.
        return with_unended_alerts(scene) if "alert_ended" in self._columns else scene

    def _points(self, frame: pl.DataFrame, values: pl.DataFrame, at: Ids) -> Points:
        points = blank_points(len(at))
        for name in set(EXACT_MEASURES).intersection(values.columns):
            points[name] = values[name][at].to_numpy()
        if {"robust_lower", "robust_upper"} <= set(values.columns):
            lower, upper = (values[end][at].to_numpy() for end in ("robust_lower", "robust_upper"))
            with np.errstate(all="ignore"):
                widening = (upper - lower) / (points["upper"] - points["lower"])
            points["variance"] *= np.where(widening > 1, widening, 1.0) ** 2
            points["lower"], points["upper"] = lower, upper
        if self._time:
            points["time"] = _seconds(self._times, frame[self._time][at])
        return points

    def _latest_extras(self) -> pl.DataFrame:
        return pl.concat(self._extras).unique("series", keep="last").sort("series")


def _typed(column: pl.Series) -> pl.Series:
    if column.name in _NUMBERS:
        try:
            return (column.replace("", None) if column.dtype == pl.String else column).cast(float)
        except pl.exceptions.PolarsError:
            raise InputError(
                f"the column `{column.name}` holds something else than numbers"
            ) from None
    text = column.cast(pl.String).replace("", None)
    return text.str.to_lowercase() == "true" if column.name in _FLAGS else text
