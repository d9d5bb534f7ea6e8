"""A run's health and its posteriors, for Prometheus."""

import re
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import polars as pl
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_bayes.support.status import Status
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


@dataclass(frozen=True)
class Metrics(Collector):
    status: Status
    scene: Scene | None
    most_series: int

    def collect(self) -> Iterator[Metric]:
        status, scene = self.status, self.scene
        for outcome, about in _ROWS.items():
            rows = CounterMetricFamily(f"{_PREFIX}rows_{outcome}", about, labels=["source"])
            for source, counts in status.counts.items():
                rows.add_metric([source], asdict(counts)[outcome])
            yield rows
        yield _gauge(
            "lag_seconds", "From the latest batch's arrival to its last sink.", status.lag_seconds
        )
        if status.checkpointed_at is not None:
            age = time.time() - status.checkpointed_at
            yield _gauge("checkpoint_age_seconds", "The time since the last checkpoint.", age)
        if scene is not None:
            yield from self._posteriors(scene)

    def _posteriors(self, scene: Scene) -> Iterator[Metric]:
        """The first series, not the largest: a choice that changed would keep adding labels."""
        shown = min(len(scene), self.most_series)
        yield _gauge("posteriors", "The posteriors that the run holds.", len(scene))
        yield _gauge("posteriors_left_out", "Those beyond max_metric_series.", len(scene) - shown)
        assert scene.final is not None
        latest, names = scene.final.take(slice(shown)), scene.names[:shown]
        columns = {name: (about, latest.measure(name)) for name, about in _POSTERIOR.items()}
        for name in ("lower", "upper", "robust_lower", "robust_upper"):  # none without a posterior
            columns[name][1][np.isinf(columns[name][1])] = np.nan
        for extra in scene.extras[:shown]:
            values = extra.is_not_null() if extra.dtype == pl.String else extra
            values = values.fill_null(False) if values.dtype == pl.Boolean else values
            columns[extra.name] = (f"The column {extra.name}.", values.cast(float).to_numpy())
        labels = _label_names(names.columns)
        for name, (about, numbers) in columns.items():
            gauge = GaugeMetricFamily(f"{_PREFIX}posterior_{name}", about, labels=labels)
            for place in np.flatnonzero(~np.isnan(numbers)).tolist():
                gauge.add_metric(names.row(place), numbers[place])
            yield gauge


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, about, value)


def _label_names(columns: list[str]) -> list[str]:
    labels: list[str] = []
    for column in columns:
        label = re.sub(r"\W", "_", column, flags=re.ASCII)
        while not label[:1].isalpha() or label in labels or label in _RESERVED_LABELS:
            label = f"key_{label}"
        labels.append(label)
    return labels
