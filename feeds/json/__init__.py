"""JSON, in our own format or through a mapping."""
