"""Rules that fire once per episode, and what is said when an episode opens or ends."""
