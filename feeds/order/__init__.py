"""Puts the reports of files in order of time."""
