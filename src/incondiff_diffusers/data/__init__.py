"""Training examples. Only training imports this."""
