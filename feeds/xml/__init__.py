"""MRO files."""
