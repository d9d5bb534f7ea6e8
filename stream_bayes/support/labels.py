"""Column names as the labels of Prometheus and Alertmanager."""

import re
from collections.abc import Collection, Iterable


def label_names(columns: Iterable[str], reserved: Collection[str]) -> list[str]:
    """
    >>> label_names(["user id", "user_id", "9", "job"], reserved={"job"})
    ['user_id', 'key_user_id', 'key_9', 'key_job']
    """
    labels: list[str] = []
    for column in columns:
        label = re.sub(r"\W", "_", column, flags=re.ASCII)
        while not label[:1].isalpha() or label in labels or label in reserved:
            label = f"key_{label}"
        labels.append(label)
    return labels
