"""The stored form of states and checkpoints, and the way up from each earlier one."""
