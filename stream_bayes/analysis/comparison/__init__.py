"""Which arm is the best, by how much, and whether a test can stop."""

from stream_bayes.analysis.comparison.estimators import Arm, compare, prob_greater, read_out

__all__ = ["Arm", "compare", "prob_greater", "read_out"]
