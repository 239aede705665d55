"""COD as published (Wang, Liao and Zhang): a GNMF trigger at the FAPs, and Wald's SPRT at the MBS.

The MBS cannot ask the FAPs for their statistics here, so a first stage sends them unasked, summed, when a round ends.
Its rows are stamped with the end of the round, which is the same in every partition:

- COD_TRIGGER: a phone on `fap` heard `cell` at `observed` dBm, where GNMF predicted `expected`. One a cell and round.
- COD_SAMPLE: `observed` reports came from the cooperation range of `cell`, and their `r / N₀ − 1` sums to `value`.
  `ts` is when the cell was last named.
"""
