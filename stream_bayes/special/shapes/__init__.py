"""The distributions that a parameter's posterior can have. They know nothing of families."""
