"""What River sees: distributions, statistics and pipeline steps."""
