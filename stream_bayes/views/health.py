"""The answer of `/healthz`."""

import time
from http import HTTPStatus

from stream_bayes.support.status import Status
from stream_bayes.support.text import printable, redact

_STALLED_SECONDS = 60.0


def health_answer(status: Status) -> tuple[HTTPStatus, str]:
    """With a line for each thing that is wrong."""
    faults = [
        f"source {printable(redact(name))} is {health.state}\n"
        for name, health in status.health.copy().items()
        if health.state != "ok"
    ]
    if (idle := time.time() - status.active_at) > _STALLED_SECONDS:
        faults.append(f"stalled for {idle:.0f} s\n")
    return (HTTPStatus.SERVICE_UNAVAILABLE, "".join(faults)) if faults else (HTTPStatus.OK, "ok\n")
