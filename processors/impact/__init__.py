"""How much a cell's fault matters: its usual traffic, and the cover that its phones have without it.

`counter` runs in the FAP stage and sends these rows every quarter of an hour. `ts` is when that
period began. `stage` learns from them in the MBS stage, and no decider sees them.

    TRAFFIC    `cell` served `value` reports. `expected` of them show whether the phone had other
               cover, and in `observed` of those it had none. `phone` connections began, or 0 if that is
               unknown. The sensing stage sends one with no reports for each cell that scans.
    FALLBACK   In `value` of those reports `fap` was the strongest other cell, at a mean of
               `observed` dBm, which is `expected` dB below `cell`.
    TRAFFIC    with no cell ends the period. It lasted `expected` seconds and had `value` reports.
               `phone` cells served them, and `observed` is the geometric mean of their counts.
"""
