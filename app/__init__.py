"""Finds dead small cells in seconds, from what nearby phones and cells already measure."""
