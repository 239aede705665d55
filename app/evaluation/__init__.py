"""What `evaluate` runs."""
