"""Weights each key's posterior by its share of a population."""
