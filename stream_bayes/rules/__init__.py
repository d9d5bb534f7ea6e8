"""What a key, a category, a number and a time are, wherever a row comes from."""
