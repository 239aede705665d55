"""The default method: a calibrated chance of hearing each cell, and an SPRT on the misses."""
