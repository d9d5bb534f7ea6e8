"""Finds the rows at which a rate or a mean has moved."""
