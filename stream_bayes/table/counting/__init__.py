"""`count_per`: from a model's rows to a count for each key and period, zeros included."""
