"""Training, on accelerate."""
