"""Sensing from total-power readings, which are fast and carry no gains.

A `meter` is one sensor's readings of one band. Its gains are the levels in the same sensor's scans.
`likelihood` weighs a step in its readings, and `monitor` adds that up over each cell's meters.
`powers` estimates transmit powers from the same readings.
"""
