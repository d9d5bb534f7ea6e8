"""What the sinks that send to a broker have in common."""

import time

from stream_bayes.errors import OutputError
from stream_bayes.sinks.base import RunInfo

STOPPING_SECONDS = 5.0
REPLAY_SECONDS = 60.0


class Patience:
    """One wait for a server. A live run waits until it is stopped, and a replay for a minute."""

    def __init__(self, run: RunInfo, server: str) -> None:
        self._run, self._server = run, server
        self._since = time.monotonic()

    def check(self) -> None:
        stopping, waited = self._run.stopping.is_set(), time.monotonic() - self._since
        if (stopping and waited > STOPPING_SECONDS) or (
            not self._run.live and waited > REPLAY_SECONDS
        ):
            later = " The next run sends them." if self._run.checkpointed else ""
            raise OutputError(f"{self._server} has not taken the last rows.{later}")

    def pause(self, seconds: float) -> None:
        """Wait before the next attempt, unless the patience has run out. A run that is stopping
        has only a few seconds left, so it tries again sooner."""
        self.check()
        if self._run.stopping.wait(seconds):
            time.sleep(0.1)
