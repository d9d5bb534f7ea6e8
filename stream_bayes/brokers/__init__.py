"""How to reach each kind of server: what its source and its sink share."""
