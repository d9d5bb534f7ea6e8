"""Scores each row against its key's past, and flags the row that opens an unusual episode."""
