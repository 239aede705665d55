"""Scans from dumps of a small cell's TR-196 parameters, whose `REM.LTE` object holds its last scan."""

from femtowatch.feeds.tr196.parameters import is_dump
from femtowatch.feeds.tr196.scans import NAME, pieces

__all__ = ["NAME", "is_dump", "pieces"]
