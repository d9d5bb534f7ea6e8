"""A run's health and its posteriors, for Prometheus."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
import polars as pl
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_bayes.support.labels import label_names
from stream_bayes.support.status import SourceState, Status
from stream_bayes.support.types import Ids
from stream_bayes.views.scene import Scene

_PREFIX = "stream_bayes_"
_POSTERIOR = {
    "mean": "The posterior mean.",
    "variance": "The posterior variance.",
    "lower": "The lower end of the 95% credible interval.",
    "upper": "The upper end of the 95% credible interval.",
    "n": "The observations behind the posterior.",
    "design_effect": "The estimate's variance as the stream shows it, over the model's.",
    "robust_lower": "The lower end of the 95% interval that allows for the design effect.",
    "robust_upper": "The upper end of the 95% interval that allows for the design effect.",
}
_ROWS = {
    "read": "Rows read.",
    "used": "Rows taken into a posterior.",
    "missing": "Rows with no value.",
    "refused": "Rows rejected for a value that cannot be.",
    "filtered": "Rows left out by `where`.",
}
# Prometheus gives these to every series itself, or reads them as part of a histogram.
_RESERVED_LABELS = {"job", "instance", "le", "quantile"}
_SOURCES = {
    "lag_seconds": ("lag_seconds", "How old the latest row was when the run took it in."),
    "last_row_at": ("last_row_timestamp_seconds", "When the latest row came."),
    "last_good_row_at": ("last_good_row_timestamp_seconds", "When the latest usable row came."),
}


def metrics_text(status: Status, scenes: Iterable[Scene], most_series: int) -> bytes:
    """`scenes` has one for each model, and each may give `most_series` posteriors."""
    # Prometheus wants all the samples of a name together, whichever model they come from.
    families: dict[str, Metric] = {}
    of_models = (family for scene in scenes for family in _of_model(scene, most_series))
    for family in (*_of_run(status), *_of_sources(status), *of_models):
        if (first := families.setdefault(family.name, family)) is not family:
            first.samples += family.samples
    return generate_latest(_Collected(list(families.values())))


@dataclass(frozen=True)
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _of_run(status: Status) -> Iterator[Metric]:
    for outcome, about in _ROWS.items():
        rows = CounterMetricFamily(f"{_PREFIX}rows_{outcome}", about, labels=["source"])
        for source, counts in status.counts.items():
            rows.add_metric([source], getattr(counts, outcome))
        yield rows
    yield _gauge(
        "lag_seconds", "From the latest batch's arrival to its last sink.", status.lag_seconds
    )
    if status.checkpointed_at is not None:
        age = time.time() - status.checkpointed_at
        yield _gauge("checkpoint_age_seconds", "The time since the last checkpoint.", age)


def _of_sources(status: Status) -> Iterator[Metric]:
    for source, health in status.health.copy().items():
        for state in get_args(SourceState):
            about = "1 for the state that the source is in."
            yield _gauge("source_state", about, health.state == state, source=source, state=state)
        for field, (name, about) in _SOURCES.items():
            if (value := getattr(health, field)) is not None:
                yield _gauge(f"source_{name}", about, value, source=source)


def _of_model(scene: Scene, most_series: int) -> Iterator[Metric]:
    assert scene.final is not None
    name = scene.final.layout.name
    model, shown = {"model": name} if name else {}, _shown(scene, most_series)
    yield _gauge("posteriors", "The posteriors that the run holds.", len(scene), **model)
    left_out = len(scene) - len(shown)
    yield _gauge("posteriors_left_out", "Those beyond max_metric_series.", left_out, **model)
    latest, names = scene.final.take(shown), scene.names[shown]
    columns = {name: (about, latest.measure(name)) for name, about in _POSTERIOR.items()}
    for name in ("lower", "upper", "robust_lower", "robust_upper"):  # none without a posterior
        columns[name][1][np.isinf(columns[name][1])] = np.nan
    for extra in (each[shown] for each in scene.extras if each.name != "alert_ended"):
        values = extra.is_not_null() if extra.dtype == pl.String else extra
        values = values.fill_null(False) if values.dtype == pl.Boolean else values
        columns[extra.name] = (f"The column {extra.name}.", values.cast(float).to_numpy())
    labels = [*model, *label_names(names.columns, {*_RESERVED_LABELS, *model})]
    for name, (about, numbers) in columns.items():
        gauge = GaugeMetricFamily(f"{_PREFIX}posterior_{name}", about, labels=labels)
        for place in np.flatnonzero(~np.isnan(numbers)).tolist():
            gauge.add_metric([*model.values(), *names.row(place)], numbers[place])
        yield gauge


def _shown(scene: Scene, most: int) -> Ids:
    """Those with an open alert, and then the first: the largest would keep changing the labels."""
    alerted = np.flatnonzero(scene.flags["alert"])[:most]
    others = np.setdiff1d(np.arange(min(len(scene), most)), alerted)
    return np.sort(np.concatenate([alerted, others])[:most])


def _gauge(name: str, about: str, value: float, /, **labels: str) -> Metric:
    gauge = GaugeMetricFamily(_PREFIX + name, about, labels=list(labels))
    gauge.add_metric(list(labels.values()), value)
    return gauge
