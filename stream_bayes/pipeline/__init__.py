"""The embedded engine: one loop that carries batches from the sources to the sinks."""
