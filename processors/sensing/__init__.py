"""Cooperative sensing: who is transmitting, and who has stopped, from spectral observations.

Sensor i reads `xᵢ = aᵢᵀθ + noise` on a band, where aᵢ holds its gains from the transmitters and θ
their powers, in any linear unit. An observation passes through these modules:

1. `stage` finds its band, and `steps` gathers the band's observations of one time into a step.
2. `band` turns the step into arrays.
3. `estimators` estimate θ.
4. `outage` tests for a transmitter that has gone off the air, and gives the MBS stage evidence.

Two other kinds of message need no stated gains: `scans` takes lists of neighbours in dBm, and
`total_power` makes observations of a band's whole power with them. `parameters` holds every tuned number.
"""
