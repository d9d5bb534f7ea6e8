"""`PosteriorTable`: keys, forgetting, and the loops that keep a posterior for each key."""
