"""The keyed table of statistics, and the compiled loops over it."""
