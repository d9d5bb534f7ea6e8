"""Logs as servers write them: access logs, logfmt, patterns and container runtimes' envelopes."""
