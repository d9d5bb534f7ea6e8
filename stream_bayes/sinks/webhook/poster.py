"""One attempt at one post, and what its answer means."""

import contextlib
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException
from typing import Any

from stream_bayes.brokers.tls import certificate_fault
from stream_bayes.support.backoff import Backoff, RareWarning

_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_CRASHES = (HTTPStatus.INTERNAL_SERVER_ERROR, HTTPStatus.BAD_GATEWAY)
_LONGEST_RETRY_AFTER = 300


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and could take the headers to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _retry_after(headers: Message) -> float:
    """The seconds that a server asks for. A date is read by the server's clock, if it sends one."""
    asked = headers.get("Retry-After", "").strip()
    seconds = float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else 0.0
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(asked):
            sent = parsedate_tz(headers.get("Date", ""))
            seconds = mktime_tz(date) - (mktime_tz(sent) if sent else time.time())
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


class Poster:
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url, self.timeout = url, timeout
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": "stream-bayes",
            **headers,
        }
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._backoff, self._warn = Backoff("the webhook"), RareWarning()
        self.refused = 0
        self.crashed = False  # whether the server took the last post in, and failed on it
        self.asked_to_wait_until = 0.0

    def post(self, body: str, key: str) -> float | None:
        """Returns the seconds to wait before trying again, or None if that is of no use. No
        exception's own words are shown unless the system wrote them: they may hold the URL."""
        headers = {"Idempotency-Key": key, **self._headers}
        request = urllib.request.Request(self._url, body.encode(), headers)
        try:
            self._opener.open(request, timeout=self.timeout).close()
        except urllib.error.HTTPError as answer:
            answer.close()
            self.crashed = answer.code in _CRASHES
            if answer.code >= HTTPStatus.INTERNAL_SERVER_ERROR or answer.code in _WORTH_RETRYING:
                wait = _retry_after(answer.headers)
                self.asked_to_wait_until = time.monotonic() + wait if wait else 0.0
                return max(self._backoff.refused(f"it answered {answer.code}"), wait)
            self.refused += 1
            self._warn(
                f"The webhook refused a post with {answer.code}. Check `url`, `format` and "
                "`headers`."
            )
        except (OSError, HTTPException, ValueError) as error:
            self.crashed = isinstance(error, ConnectionResetError)
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            fault = certificate_fault(error, "the environment variable SSL_CERT_FILE")
            reason = fault or getattr(cause, "strerror", None) or type(cause).__name__
            return self._backoff.failed(reason)
        self._backoff.succeeded()
        return None
