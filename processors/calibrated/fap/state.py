"""The first stage's records, gathered for its loop. A step is handed only those that it uses."""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.calibrated.calibrate.bursts import Bursts, FeedBursts
from femtowatch.processors.calibrated.calibrate.probability import ReliabilityBin
from femtowatch.processors.calibrated.calibrate.sampling import Sampler
from femtowatch.processors.calibrated.calibrate.training import DelayedSamples, EasyErrors
from femtowatch.processors.calibrated.faults.coverage import Coverage
from femtowatch.processors.calibrated.faults.degraded import Degradation
from femtowatch.processors.calibrated.faults.levels import Residuals
from femtowatch.processors.calibrated.faults.not_serving import RefusalBin, Service
from femtowatch.processors.calibrated.faults.outage import Silence
from femtowatch.processors.calibrated.faults.power_cut import Cover
from femtowatch.processors.calibrated.faults.traffic import Traffic
from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.feed import Feed
from femtowatch.processors.calibrated.predict.neighbours import Search
from femtowatch.processors.calibrated.predict.network import Activations, Network
from femtowatch.processors.calibrated.predict.presence import Predictor
from femtowatch.processors.calibrated.predict.report import Report
from femtowatch.processors.calibrated.status import Status
from femtowatch.processors.calibrated.triggers import TriggerBuffer
from femtowatch.processors.kernels.records import I64, Fields, Records, Time


class Progress(Fields):
    ticked_at: Time  # the whole second of the last TICK row
    housekeeping_at: Time
    full_at: Time  # of the last FULL row
    refused: I64  # mentions of cells that found no room, since the last housekeeping


class Partition(NamedTuple):
    """What a partition has once. Single records come as arrays of one, which Python hands over many times faster."""

    parameters: Records[Parameters]
    progress: Records[Progress]
    feed: Records[Feed]
    network: Records[Network]
    sampler: Records[Sampler]
    easy_errors: Records[EasyErrors]
    residuals: Records[Residuals]
    feed_bursts: Records[FeedBursts]
    reliability: Records[ReliabilityBin]
    refusals: Records[RefusalBin]
    # Scratch space, which is not stored.
    report: Records[Report]
    layers: Records[Activations]
    search: Records[Search]
    triggers: Records[TriggerBuffer]


class Cells(NamedTuple):
    """Each by cell number."""

    status: Records[Status]
    silence: Records[Silence]
    degradation: Records[Degradation]
    service: Records[Service]
    coverage: Records[Coverage]
    delayed: Records[DelayedSamples]
    bursts: Records[Bursts]
    cover: Records[Cover]
    traffic: Records[Traffic]


class Model(NamedTuple):
    """What a partition has learned of healthy traffic, for all its cells."""

    predictor: Predictor
    search: Search
    sampler: Sampler
    easy_errors: EasyErrors
    residuals: Residuals
    feed_bursts: FeedBursts
    reliability: Records[ReliabilityBin]
    refusals: Records[RefusalBin]


class TrainingSamples(NamedTuple):
    """Room for a copy of what the network learns from. It has none, except while the prior is trained."""

    rows: np.ndarray  # the features, and then whether the cell was heard
    used: np.ndarray  # one number
