"""The store of a quantile: how much weight each key has in each bucket of the number line."""
