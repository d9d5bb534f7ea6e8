"""Receiving from an MQTT broker, which keeps no log to go back in."""
