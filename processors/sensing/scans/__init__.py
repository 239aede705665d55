"""Sensing from scans, in which a cell's own receiver lists its neighbours in dBm.

`trigger` gives scans to the detector's first stage. `links` learns each link's level from them,
which is its gain, and `coverage` works out how soon sensors would notice each cell's outage.
`renames` keeps a cell's history when its id changes.
"""
