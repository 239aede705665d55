"""The state that the tests share. Cells are numbered, and a cell's `Source` record has the same number."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from femtowatch.processors.kernels.records import F32, F64, I32, I64, U8, U64, Fields, Flag, Records, Time
from femtowatch.topics.messages import MAX_CELLS_PER_REPORT

NONE = -1
FINGERPRINT_CELLS = 16
NEIGHBOURS = 48  # kept for one source
CANDIDATES = 6  # old ids that a new one may stand for
LENGTHS = 13  # bins for the length of a neighbour list
STEP_BINS = 161  # of 1 dB, centred on 0
BY_STEP, BY_VISIT = range(2)
ORDINARY, PLACEHOLDER, ZERO, SMALL_NUMBER, GIVEN = range(5)  # what an id looks like; GIVEN is by the inventory


class Cell(Fields):
    """What every sighting of an id touches."""

    listed_in: I64  # the serial number of the last report that listed it
    dbm: F32  # in that report, as written
    listing_visits: I32  # that listed it as a neighbour
    sightings: I64
    heard_at: Time
    served_at: Time
    unlisted_nats: F32  # that it is on the air, and no longer measured as a neighbour
    is_down: Flag  # it vanished with others, in what was no change of the feed
    is_plain: Flag  # it is a cell, under its first id, so none of the following matters
    is_real: Flag  # it has served, or its level has varied
    is_left_out: Flag  # it is a placeholder or a phantom
    is_new: Flag  # it may yet prove to be a known cell's new id
    form: U8
    first_dbm: F32
    same_levels: I32
    old_id: I32 = NONE
    new_id: I32 = NONE  # until the renaming is confirmed
    returned_at: Time  # when it was heard again after a long absence
    renamed_at: Time  # when it was confirmed
    first_heard: Time
    replaced_at: Time  # in a replan, when a stranger was last heard in its place
    stem: I64  # a hash of the number in its id, or 0
    first_visit: I64  # the feed's count of visits when it was first heard
    served_visit: I64  # and when it last served


class Fingerprint(Fields):
    """A phone's last report, with its levels as written."""

    pseudonym: U64
    ts: Time
    changed_at: Time  # of the last report that was no repeat
    repeat_nats: F32
    serving: I32 = NONE
    serving_dbm: F32
    top_dbm: F32
    lost_server: I32 = NONE  # a cell that served this phone well, and vanished
    neighbours: I32
    following: I32 = NONE  # among linked phones: the next of the same source
    size: I32
    cell: Annotated[np.ndarray, "i4", FINGERPRINT_CELLS]
    dbm: Annotated[np.ndarray, "f4", FINGERPRINT_CELLS]


class Neighbour(Fields):
    """A cell as one source's phones hear it. The source itself is among them."""

    listed_at: Time
    lost_at: Time  # when a report that was too short lacked it
    share: F32  # of visits
    dbm: F32
    visits: I32


class Lists(Fields):
    """The test for shorter neighbour lists. From `since` on, absences count only for what has been listed again."""

    nats: Annotated[np.ndarray, "f4", 2]  # CUSUMs, by kind of sample
    onset: Time
    since: Time
    confirmed_since: Time
    verdict_at: Time
    named_at: Time
    total_nats: F32
    losses: I32  # of single cells, in steps since the onset
    strong_losses: I32  # of cells above the end of the list
    is_cut_short: Flag  # lists lost only their weakest cells, so a floor describes the change
    visits: I32
    shortfall: F32  # the mean, over those visits, of the usual number of neighbours less the number listed
    shortfall_variance: F32
    back_nats: F32  # a CUSUM of visits whose lists are as they were


class Vote(Fields):
    step_db: F32
    samples: F32
    nats: F32
    onset: Time
    sources: I32  # counted up to 3
    source: Annotated[np.ndarray, "i4", 2]


class Levels(Fields):
    offset_db: F32
    shifted_at: Time
    votes: Annotated[Records[Vote], Vote, 2]
    ceiling_dbm: F32
    at_ceiling: Vote  # its samples are phones whose strongest level fell to the ceiling
    ties: I32  # of those, the ones with another cell there too
    flats: I32  # and with every cell there
    last_phone: U64
    is_saturated: Flag
    over_ceiling: I32
    blanks: Vote  # its samples are reports in a row with no level
    is_blank: Flag
    measured: I32  # reports in a row with a level


class Ids(Fields):
    """Running shares of reports that continue a phone other than the one that their id names."""

    fast: F32
    slow: F32
    last: U64
    is_linking: Flag
    is_named: Flag


class Scope(Fields):
    """The tests that the whole feed and each source have alike."""

    reported_at: Time
    gap_s: F32 = 10.0  # the running mean, between any two reports
    lists: Lists
    levels: Levels
    ids: Ids


class Source(Fields):
    scope: Scope
    visits: I32
    usual_neighbours: F32
    phones: I32  # new ones, in that mean
    usual_top_dbm: F32
    most_neighbours: I32
    frozen_at: Time
    first_linked: I32 = NONE
    # What its lists have shown since a change.
    profile_from: Time
    longest: I32
    weakest_dbm: F32
    # The test for a move.
    moved_at: Time
    moved_nats: F32
    own_dbm: F32  # the mean over many more visits than its neighbours' levels
    own_visits: I32
    elsewhere_share: F32 = 0.1
    judged: I32 = 4  # visits in that share, with those that its first value counts for
    # While its id is new.
    votes: I32
    passed: I32
    candidate: Annotated[Any, "i4", CANDIDATES] = NONE
    candidate_nats: Annotated[Any, "f4", CANDIDATES] = -np.inf
    known: I32
    cell: Annotated[np.ndarray, "i4", NEIGHBOURS]
    neighbour: Annotated[Records[Neighbour], Neighbour, NEIGHBOURS]


class Feed(Fields):
    scope: Scope
    reports: I64
    visits: I64
    began_at: Time
    review_at: Time
    of_scans: Flag  # its reports are scans, of which only renaming is tested
    moved: I32 = NONE  # the cell that the last report showed to have moved
    has_news: Flag  # a problem may have begun or ended
    period_s: F32 = 5.0  # the median gap between a phone's reports
    floor_dbm: F32 = -120.0
    phones: I64  # records in use
    linked: I64
    small_numbers: I32  # ids such as bare PCIs, among which 0 is a cell too
    unlisted: I32 = NONE  # a cell that serves, and is no longer listed as a neighbour
    renames: I32  # with no pause of a day
    first_rename: Time
    last_rename: Time
    unmatched_since: Time  # the start of a renaming that left some ids unmatched
    replanned_at: Time  # when an ECI first showed a new PCI
    replaced: I32 = NONE  # the last cell that a report lacked while it was replaced
    # Histograms of healthy samples.
    lengths: Annotated[np.ndarray, "f8", (2, LENGTHS, LENGTHS + 1)]  # by kind, expected and found; the last is the sum
    steps: Annotated[np.ndarray, "f8", (2, STEP_BINS)]
    repeats: Annotated[np.ndarray, "f8", (FINGERPRINT_CELLS + 1, 2)]  # by size: steps, and those that changed nothing


class Report(Fields):
    """Scratch space: the report at hand. A cell that has no number is the complement of its place in the names."""

    now: F64
    ts: F64
    serial: I64
    phone: U64
    serving: I32
    serving_dbm: F32  # 0 if it is not listed
    top_dbm: F32
    weakest_dbm: F32  # of the neighbours
    neighbours: I32
    floor_dbm: F32  # under which absences say nothing
    lost_server: I32
    is_linked: Flag
    is_visit: Flag
    has_new_id: Flag
    is_edited: Flag
    size: I32
    cell: Annotated[np.ndarray, "i4", MAX_CELLS_PER_REPORT]
    dbm: Annotated[np.ndarray, "f4", MAX_CELLS_PER_REPORT]


class Step(NamedTuple):
    """How a report differs from a fingerprint."""

    common: int
    mean_db: float
    variance_db2: float
    distance_db2: float
