"""Notices that something is wrong with the data."""
