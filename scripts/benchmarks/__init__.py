"""One module of cases per part of the product; `scripts/benchmark.py` finds and runs them."""
