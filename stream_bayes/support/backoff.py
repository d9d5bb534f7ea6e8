"""Waiting out a server or a fault that lasts, without flooding the log."""

import logging
import random
import time

from stream_bayes.support.text import printable

log = logging.getLogger(__name__)
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 10.0


class RareWarning:
    """Lets a few warnings through each minute, and counts the others."""

    def __init__(self, per_minute: int = 5) -> None:
        self._per_minute = per_minute
        self._minute_ends = 0.0
        self._shown = self._withheld = 0

    def __call__(self, message: str) -> bool:
        """Returns whether it was logged."""
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._shown = now + 60, 0
        if self._shown == self._per_minute:
            self._withheld += 1
            return False
        others = f" ({self._withheld:,} such warnings were not shown.)" if self._withheld else ""
        log.warning("%s%s", printable(message), others)
        self._shown, self._withheld = self._shown + 1, 0
        return True


class Backoff:
    """The state of the link to one server."""

    def __init__(self, server: str) -> None:
        self.ever_connected = self.is_failing = False
        self._server = server
        self._warn, self._warn_refused = RareWarning(per_minute=1), RareWarning(per_minute=1)
        self._delay = _FIRST_DELAY
        self._announced = False

    def failed(self, reason: object) -> float:
        """The server cannot be reached. Returns the seconds to wait before the next attempt."""
        return self._wait(self._warn, f"Cannot reach {self._server}: {reason}")

    def refused(self, reason: object) -> float:
        """As `failed`, for a server that is there and says no."""
        return self._wait(self._warn_refused, f"Refused by {self._server}: {reason}")

    def _wait(self, warn: RareWarning, message: str) -> float:
        self.is_failing = True
        self._announced |= warn(f"{message.rstrip('.')}. Still trying.")
        delay, self._delay = self._delay, min(2 * self._delay, _LONGEST_DELAY)
        return delay * random.uniform(0.5, 1)  # so that many clients don't come back at once

    def succeeded(self) -> None:
        if self._announced:
            log.info("Connected to %s.", self._server)
        self.ever_connected, self.is_failing = True, False
        self._announced, self._delay = False, _FIRST_DELAY
