"""The first stage's state, as records that the kernels share."""

import numpy as np

from femtowatch.topics.messages import MAX_CELLS_PER_REPORT

CELL_LIMIT = 65_535  # benchmark rows name cells in 16 bits
EMPTY = CELL_LIMIT
NEVER = -1e18
FAULT_NATS = 11.0  # from here on, a silence is not learned from

TRACKS = 48  # cells followed for one phone
ROW_WIDTH = 9  # a serving cell and 3GPP's eight neighbours
BLOCK_ROWS = 64
TABLE_BLOCKS = 128
BUCKETS = 32
LEVEL_ZERO_DBM = -160.0  # rows keep levels as bytes above this

FEATURES = 48
HIDDEN = 32
SECOND = 16
LESSONS = 24
SITUATIONS = 21
ODDS_BINS = 12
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
    lessons="i4",
    # The test for `degraded`.
    weakness="f4",
    weak_levels="f4",  # the part of it that shows the cell to be on the air
    told_weakness="f4",
    weak_since="f8",
    weak_hearer="u2",
    weak_run="u2",
    is_weak="?",
    was_silent="?",
    weak_expected_dbm="f4",
    weak_observed_dbm="f4",
    # The test for `not_serving`.
    first_served="f8",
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
    watch_visits="f4",  # phones that began to hear it
    watch_samples="f4",
    watch_nats="f4",  # what a miss would have been worth, in the sampled visits
    expected_dbm="f4",
    heard_dbm="f4",
    # Its benchmark table.
    next_row="i4",
    blocks="i4",
    block=("i4", TABLE_BLOCKS),
    # Misses that wait to be learned.
    lesson_bin=("u1", LESSONS),
    lesson_chance=("f4", LESSONS),
    lesson_features=("i1", (LESSONS, FEATURES)),
)

# What the benchmark says of one cell at one place. Weights are logarithms.
OPINION = {
    "looked": "?",
    "knows_level": "?",
    "with_wide": "f4",
    "without_wide": "f4",
    "with_narrow": "f4",
    "without_narrow": "f4",
    "with_lately": "f4",
    "since_wide": "f4",
    "since_narrow": "f4",
    "share": "f4",
    "with_tight": "f4",
    "without_tight": "f4",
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
    was_serving="?",
    was_refused="?",
    level_dbm="f4",
    last_dbm="f4",
    mean_run="f4",  # of misses between hits
    drift="f4",  # how much the phone's reports have changed since it last heard the cell
    expected_hits="f4",  # benchmark shares of the places passed since then
    chance="f4",
    spent="f4",
    heard_at="f8",
    **OPINION,
)

PHONE = record(
    pseudonym="u8",
    ts="f8",
    row_ts="f8",
    search_ts="f8",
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

# One phone at one place. A table is a list of blocks of BLOCK_ROWS rows.
PLACE = record(second="u4", owner="u2", cell=("u2", ROW_WIDTH), level=("u1", ROW_WIDTH))

# A block's rows folded into fixed columns, and the number of cells in each. Derived, so not part of the state.
SKETCH = record(column=("u1", (BUCKETS + 1, BLOCK_ROWS)))

NETWORK = {
    "first_weights": ("f4", (FEATURES, HIDDEN)),
    "second_weights": ("f4", (HIDDEN, SECOND)),
    "second_bias": ("f4", SECOND),
    "last_weights": ("f4", SECOND),
    "last_bias": "f4",
}

# What all cells of a partition share.
POOL = record(
    **NETWORK,
    learning_rate="f4",
    least_sample_rate="f4",
    sample_credit=("f4", 3),
    sampled_from=("i8", 3),  # reports of still phones, of moved ones and of new ones
    easy_errors=("f4", 2),
    outcomes=("f8", (SITUATIONS * ODDS_BINS, 4)),  # hits, misses, and how many of each were predicted
    residuals=("f4", (LEVEL_SOURCES, RESIDUAL_BINS)),
    attachments=("f4", (ATTACHMENTS * RECORD_BINS * MARGIN_BINS, 2)),  # chances to serve, refusals
    floor_dbm="f4",
    jitter_db2="f4",
    miss_rate=("f4", 2),  # of cells that a still phone heard well: at first, and after a miss
    miss_rate_samples=("i8", 2),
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

JOURNAL = 8192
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
    searched="?",
    # The benchmark search.
    role=("u1", CELL_LIMIT + 1),
    query_dbm=("f4", ROW_WIDTH + 1),
    shortlist=("i4", BLOCK_ROWS),
    shortlist_block=("i4", BLOCK_ROWS),
    shortlist_owner=("u2", BLOCK_ROWS),
    query_column=("i4", ROW_WIDTH),
    query_level=("u1", ROW_WIDTH),
    nearest=("u2", BLOCK_ROWS),
    matches="i4",
    match_second=("f8", BLOCK_ROWS),
    match_weight=("f4", BLOCK_ROWS),
    newest_match="f8",
    all_wide="f4",
    all_narrow="f4",
    all_tight="f4",
    extra=("i8", ROW_WIDTH),
    extra_cost=("f4", ROW_WIDTH),
    tallies="i4",
    tally_of=("u2", CELL_LIMIT + 1),
    tally_cell=("i4", TALLIES + 1),
    followed=("u1", TALLIES + 1),
    tally=("f4", (TALLIES + 1, 9)),
    # The network.
    features=("f4", FEATURES),
    margin_db="f4",
    hidden=("f4", HIDDEN),
    second=("f4", SECOND),
    hidden_error=("f4", HIDDEN),
    second_error=("f4", SECOND),
    # The latest samples, each with its answer last, from which the prior is trained.
    journal=("f4", (JOURNAL, FEATURES + 1)),
    journal_room="i8",
    # The triggers being written.
    rows="i4",
    aliases="i4",
    alias_of=("i4", CELL_LIMIT + 1),
    aliased=("i4", CELL_LIMIT + 1),
)
