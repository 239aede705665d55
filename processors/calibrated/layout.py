"""The first stage's state, as records that the kernels share."""

import numpy as np

from femtowatch.topics.messages import MAX_CELLS_PER_REPORT

CELL_LIMIT = 65_535  # benchmark rows name cells in 16 bits
EMPTY = CELL_LIMIT
NEVER = -1e18

TRACKS = 48  # cells followed for one phone
ROW_WIDTH = 9  # a serving cell and 3GPP's eight neighbours
BLOCK_ROWS = 64
TABLE_BLOCKS = 32
BUCKETS = 32
LEVEL_ZERO_DBM = -160.0  # rows keep levels as bytes above this

FEATURES = 40
HIDDEN = 32
SECOND = 16
SITUATIONS = 6
ODDS_BINS = 14
LEVEL_SOURCES = 10
RESIDUAL_BINS = 41
MARGIN_BINS = 4
RECORD_BINS = 10
ATTACHMENTS = 3


def record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def blank(dtype: np.dtype, *times: str) -> np.ndarray:
    """A record of zeros, in which the given times are NEVER."""
    value = np.zeros((), dtype)
    for field in times:
        value[field] = NEVER
    return value


CELL = record(
    last_heard="f8",
    others_heard="f8",  # last sighting by a phone other than `heard_by`
    told_until="f8",  # the MBS agent assumes sightings up to here
    fault_from="f8",  # benchmark rows from this span say nothing of the cell
    fault_until="f8",
    sightings="i8",
    chores_silent="i4",
    heard_by="u2",
    told_witness="u2",
    sole_witness="u2",
    # The present silence.
    evidence="f4",
    dissent="f4",  # evidence from phones other than `heard_by`, since `others_heard`
    untold="f4",
    untold_from="f8",
    untold_window_s="f8",
    last_miss="f8",
    boldest_bin="i4",
    # The test for `degraded`.
    weakness="f4",
    weak_levels="f4",  # the part of it that shows the cell to be on the air
    told_weakness="f4",
    weak_since="f8",
    weak_hearer="u2",
    weak_run="u2",
    weak_expected_dbm="f4",
    weak_observed_dbm="f4",
    # The test for `not_serving`.
    last_served="f8",
    shunning="f4",
    shunned_by="u2",
    shun_bin="i4",
    served="f4",
    refused=("f4", MARGIN_BINS),
    refused_lately=("f4", MARGIN_BINS),
    # How well it is watched.
    watched_from="f8",
    watch_told="f8",
    watch_nats="f4",
    expected_dbm="f4",
    heard_dbm="f4",
    # Its benchmark table.
    next_row="i4",
    blocks="i4",
    block=("i4", TABLE_BLOCKS),
)

# What the benchmark says of one cell at one place. Weights are logarithms.
OPINION = {
    "looked": "?",
    "with_wide": "f4",
    "without_wide": "f4",
    "with_narrow": "f4",
    "without_narrow": "f4",
    "with_lately": "f4",
    "since_wide": "f4",
    "since_narrow": "f4",
    "share": "f4",
    "usual_dbm": "f4",
}

# One cell as one phone has heard it.
TRACK = record(
    cell="u2",
    judged_run="u2",
    hits="u2",
    run="u2",  # reports in a row without it
    place_hits="u2",
    place_misses="u2",
    listed_at="i2",  # position in the report at hand, or -1
    was_strongest="?",
    was_refused="?",
    level_dbm="f4",
    presence="f4",
    drift="f4",  # how much the phone's reports have changed since it last heard the cell
    expected_hits="f4",  # benchmark shares of the places passed since then
    chance="f4",
    heard_at="f8",
    **OPINION,
)

PHONE = record(
    pseudonym="u8",
    ts="f8",
    row_ts="f8",
    rows=("i4", 2),
    reports="i4",
    place_reports="i4",
    reports_since_row="i4",
    tracks="i4",
    serving="i4",
    interval_s="f4",
    mobility="f4",
    level_sum="f4",
    serial="u2",  # stands for the phone in benchmark rows and triggers
    row_due="?",
    in_use="?",
)

BLOCK = record(
    cell=("u2", (BLOCK_ROWS, ROW_WIDTH)),
    level=("u1", (BLOCK_ROWS, ROW_WIDTH)),
    second=("u4", BLOCK_ROWS),
    owner=("u2", BLOCK_ROWS),
)

NETWORK = {
    "first_weights": ("f4", (HIDDEN, FEATURES)),
    "second_weights": ("f4", (SECOND, HIDDEN)),
    "second_bias": ("f4", SECOND),
    "last_weights": ("f4", SECOND),
    "last_bias": "f4",
}

# What all cells of a partition share.
POOL = record(
    **NETWORK,
    learning_rate="f4",
    least_sample_rate="f4",
    sample_credit="f4",
    easy_samples="i8",
    loss="f8",
    samples="i8",
    outcomes=("f8", (SITUATIONS * ODDS_BINS, 4)),  # hits, misses, and how many of each were predicted
    residuals=("f4", (LEVEL_SOURCES, RESIDUAL_BINS)),
    attachments=("f4", (ATTACHMENTS * RECORD_BINS * MARGIN_BINS, 2)),  # chances to serve, refusals
    floor_dbm="f4",
    jitter_db2="f4",
    miss_rate="f4",  # of cells that a still phone has just heard well
    miss_rate_samples="i8",
    interval_s="f4",
    intervals="i8",
    reports="i8",
    second="f8",
    chores_at="f8",
    admit_from="i8",
    phones_seen="i8",
    free_phones="i4",
    free_cells="i4",
    free_blocks="i4",
    block_allowance="i4",
)

TALLIES = BLOCK_ROWS * ROW_WIDTH

# Scratch space for the report at hand; not part of the state.
WORK = record(
    stamp="f8",
    ts="f8",
    serving="i4",
    witness="u2",
    listed="i4",
    cell=("i4", MAX_CELLS_PER_REPORT),  # strongest first
    level_dbm=("f4", MAX_CELLS_PER_REPORT),
    track=("i4", MAX_CELLS_PER_REPORT),
    position=("u2", CELL_LIMIT + 1),  # by cell: its position plus one, or 0
    # How the report differs from the phone's last.
    gap_s="f4",
    common="f4",
    shift_db="f4",
    change_db2="f4",
    gone="f4",
    new="f4",
    moved="?",
    # The benchmark search.
    query=("i4", ROW_WIDTH),
    distance=("u1", BLOCK_ROWS),
    nearest=("u2", BLOCK_ROWS),
    matches="i4",
    match_second=("f8", BLOCK_ROWS),
    match_weight=("f4", BLOCK_ROWS),
    newest_match="f8",
    all_wide="f4",
    all_narrow="f4",
    extra=("i4", ROW_WIDTH),
    extra_cost=("f4", ROW_WIDTH),
    tallies="i4",
    tally_of=("u2", CELL_LIMIT + 1),
    tally_cell=("i4", TALLIES + 1),
    followed=("u1", TALLIES + 1),
    tally=("f4", (TALLIES + 1, 8)),
    # The network.
    features=("f4", FEATURES),
    hidden=("f4", HIDDEN),
    second=("f4", SECOND),
    hidden_error=("f4", HIDDEN),
    # The triggers being written.
    rows="i4",
    aliases="i4",
    alias_of=("i4", CELL_LIMIT + 1),
    aliased=("i4", CELL_LIMIT + 1),
)
