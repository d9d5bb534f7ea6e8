"""The `webhook` sink. Alerts pass through a `digest`, take a shape in `formats`, wait in the
`outbox` and leave by a `poster`."""

from stream_bayes.sinks.webhook.sink import WebhookSettings

__all__ = ["WebhookSettings"]
