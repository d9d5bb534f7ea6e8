"""The `webhook` sink. Alerts pass through a `digest`, take a shape in `formats`, wait in the
`outbox` and leave by a `poster`."""
