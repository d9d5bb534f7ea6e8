"""`load`, for the states of estimators, tables and runs."""

import os
from pathlib import Path
from typing import Any

from stream_bayes.estimators import categorical, conjugate, quantile  # noqa: F401  (they fill `CLASSES`)
from stream_bayes.estimators.base import open_saved
from stream_bayes.storage import archive


def load(
    path: str | os.PathLike[str],
    *,
    key: Any = None,
    source: str | None = None,
    model: str | None = None,
) -> Any:
    """Open a saved estimator, bandit or table, or a run's saved state or checkpoint.

    A run with `by` columns gives a `PosteriorTable` or, with a `key`, that key's estimator. The
    key is a tuple where there are several columns. `source` and `model` choose among several.
    """
    if archive.kind_of(Path(path)) == "bandit":
        from stream_bayes.estimators.steps.bandit import LinearThompson

        return LinearThompson.load(path)
    return open_saved(path, key, source, model)
