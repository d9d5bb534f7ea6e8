"""River pipeline steps."""
