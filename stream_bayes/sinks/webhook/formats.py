"""The bodies that each service takes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

from stream_bayes.sinks.webhook.digest import Episode, News, Notice
from stream_bayes.sinks.webhook.wording import for_discord, for_slack, inert, summary
from stream_bayes.support.labels import label_names

_SUPPRESS_EMBEDS = 4  # a flag of Discord's
_LEASE_SECONDS = 300  # Alertmanager resolves an alert that it has not heard of for this long


class BodyFormat(ABC):
    # How often a receiver must hear again of what is still firing.
    repeat_seconds: ClassVar[float | None] = None

    def __init__(self, routing_key: str | None) -> None:
        self._routing_key = routing_key

    @abstractmethod
    def bodies(self, news: News) -> Iterator[Any]: ...

    def stamped(self, body: Any, key: str) -> Any:
        """As it is sent, with what is not to be stored. `key` tells the post from all others."""
        return body


def _text(notices: Sequence[Notice], escape: Callable[[str], str], most_bytes: int) -> str:
    return summary([notice.event for notice in notices], escape, most_bytes)


class OwnBody(BodyFormat):
    """An all-clear has neither `alert` nor `row`, so that it is never read as an alert."""

    def bodies(self, news: News) -> Iterator[Any]:
        if news.ended:
            text, ends = _text(news.notices, for_slack, 4000), map(self._end, news.notices)
            yield {"status": "resolved", "text": text, "resolved": list(ends)}
            return
        yield from (self._alert(e.opening) for e in news.episodes if e.incident in news.small)
        if many := [each.opening for each in news.episodes if each.incident not in news.small]:
            alerts = list(map(self._alert, many))
            yield alerts[0] | {"text": _text(many, for_slack, 4000), "alerts": alerts}

    @staticmethod
    def _alert(notice: Notice) -> dict[str, Any]:
        event, row = notice
        return {"alert": row["alert"], "text": for_slack(event.text), "row": row}

    @staticmethod
    def _end(notice: Notice) -> dict[str, Any]:
        event, row = notice
        lasted = {"duration_seconds": event.seconds, "duration_rows": event.rows}
        return {"rule": event.rule, "text": for_slack(event.text), **lasted, "row": row}

    def stamped(self, body: Any, key: str) -> Any:
        return {"id": key, **body}


class Slack(BodyFormat):
    def bodies(self, news: News) -> Iterator[Any]:
        text = _text(news.notices, for_slack, 3000)
        yield {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


class Discord(BodyFormat):
    def bodies(self, news: News) -> Iterator[Any]:
        text = _text(news.notices, for_discord, 2000)
        yield {"content": text, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}


class GoogleChat(BodyFormat):
    def bodies(self, news: News) -> Iterator[Any]:
        yield {"text": _text(news.notices, inert, 4000)}


class Teams(BodyFormat):
    """An Adaptive Card. Unlike a TextBlock, a TextRun is not read as Markdown."""

    def bodies(self, news: News) -> Iterator[Any]:
        lines = _text(news.notices, inert, 3000).split("\n")
        card = {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [
                {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
                for line in lines
            ],
        }
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        yield {"type": "message", "attachments": [attachment]}


class PagerDuty(BodyFormat):
    """Events API v2. An incident is resolved once all of its episodes have ended."""

    def bodies(self, news: News) -> Iterator[Any]:
        yield from ({"event_action": "resolve", "dedup_key": name} for name in news.closed)
        incidents: dict[str, list[Notice]] = {}
        for episode in () if news.ended else news.episodes:
            incidents.setdefault(episode.incident, []).append(episode.opening)
        for name, notices in incidents.items():
            first = notices[0].event
            payload = {
                "summary": _text(notices, lambda text: inert(text.replace("\n", " | ")), 1024),
                "source": inert(first.labels["source"])[:255],
                "severity": "critical",
                "class": inert(first.rule)[:255],
                "custom_details": {"alerts": _text(notices, inert, 100_000).split("\n")},
            }
            yield {"event_action": "trigger", "dedup_key": name, "payload": payload}

    def stamped(self, body: Any, key: str) -> Any:
        return body | {"routing_key": self._routing_key}


class Alertmanager(BodyFormat):
    """API v2. Its times are the wall clock's, since by that it lets alerts expire."""

    repeat_seconds = 30.0

    def bodies(self, news: News) -> Iterator[Any]:
        yield [self._alert(episode, ended=news.ended) for episode in news.episodes]

    @staticmethod
    def _alert(episode: Episode, *, ended: bool) -> dict[str, Any]:
        event, now = episode.opening.event, time.time()
        fixed = {"alertname": event.rule} | ({"model": event.model} if event.model else {})
        labels = zip(label_names(event.labels, fixed), event.labels.values(), strict=True)
        told = episode.ending.event if ended and episode.ending else event
        return {
            "labels": fixed | {name: value for name, value in labels if value},
            "annotations": {"summary": inert(told.text)},
            "startsAt": _timestamp(min(episode.told_at or now, now)),
        } | ({"endsAt": _timestamp(now)} if ended else {})

    def stamped(self, body: Any, key: str) -> Any:
        return [{"endsAt": _timestamp(time.time() + _LEASE_SECONDS)} | alert for alert in body]


def _timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


BODY_FORMATS: dict[str, type[BodyFormat]] = {
    "json": OwnBody,
    "alertmanager": Alertmanager,
    "slack": Slack,
    "discord": Discord,
    "teams": Teams,
    "google_chat": GoogleChat,
    "pagerduty": PagerDuty,
}
