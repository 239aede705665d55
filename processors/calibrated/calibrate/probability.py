"""Corrects the network's odds by how often such odds have come true on this feed.

Predictions fall into reliability bins, by their odds and by the situation. With a bin's counts,

    odds′ = odds × hits / (predicted hits + 2) × predicted misses / (misses + 1)
    nats  = ln(1 + odds′) = −ln(1 − p′)

The added counts make the correction pessimistic: an empty bin gives 0 nats, so a cold start claims nothing.
"""

import numpy as np

from femtowatch.processors.calibrated.parameters import Parameters
from femtowatch.processors.calibrated.predict.phones import Phone
from femtowatch.processors.calibrated.predict.presence import Prediction
from femtowatch.processors.calibrated.predict.tracks import Track
from femtowatch.processors.kernels.compiler import hot_kernel
from femtowatch.processors.kernels.records import F64, Fields

# The edges of the bins, which the stored counts depend on.
_ODDS_BINS = 12
_LOWEST_LOG_ODDS = -6.0
_BIN_LOG_ODDS = 1.5
_SHORT_RUN = 3
_LONG_RUN = 5
_EXPECTED_HITS = 0.2
_NEAR_DB = 4
_FAR_DB = 9
RELIABILITY_BINS = 7 * 3 * _ODDS_BINS


class ReliabilityBin(Fields):
    hits: F64
    misses: F64
    predicted_hits: F64
    predicted_misses: F64


@hot_kernel
def bin_of(phone: Phone, track: Track, prediction: Prediction) -> int:
    """Predictions are checked apart by the misses so far, and by how far above the list's end the cell should be."""
    if track.hits:
        situation = min(track.run, _SHORT_RUN) + (track.run > _LONG_RUN)
    else:
        situation = _SHORT_RUN + 2 + (track.expected_hits > _EXPECTED_HITS or phone.place_reports > 0)
    situation = situation * 3 + (prediction.margin_db > _NEAR_DB) + (prediction.margin_db > _FAR_DB)
    odds_bin = int((prediction.log_odds - _LOWEST_LOG_ODDS) / _BIN_LOG_ODDS)
    return situation * _ODDS_BINS + min(max(odds_bin, 0), _ODDS_BINS - 1)


@hot_kernel
def miss_nats(p: Parameters, counts: ReliabilityBin, log_odds: float) -> float:
    """The log-likelihood ratio of a miss, dead against healthy."""
    hits_ratio = counts.hits / (counts.predicted_hits + p.doubted_hits)
    credit = min(counts.hits / p.credit_hits, p.most_credit_misses)
    misses_ratio = (counts.predicted_misses + credit) / (counts.misses + p.doubted_misses)
    return nats_of(np.exp(log_odds) * min(hits_ratio * misses_ratio, p.most_correction))


@hot_kernel
def nats_of(odds: float) -> float:
    """ln(1 + odds). `log1p` takes three times as long, for digits beyond the sixteenth."""
    return np.log(1 + odds)


@hot_kernel
def one_phone_bound(p: Parameters, track: Track, prediction: Prediction, nats: float) -> float:
    """Rule: a phone may lose a cell for reasons of its own, more often than a feed can show. Returns the miss's nats.

    That has chance ε = exp(−9 − (margin / 15 dB)²), so a run of misses that adds up to N is worth −ln(ε + exp(−N)).
    """
    before = np.float64(track.counted_nats)
    track.counted_nats += nats
    if track.counted_nats < p.ordinary_nats or not p.rule_one_phone_bound:
        return nats  # ε makes no difference yet
    most_nats = p.one_phone_nats + (max(prediction.margin_db, 0.0) / p.one_phone_db) ** 2
    lost = 1 / (1 + np.exp(most_nats - before))  # the chance of that, after the run so far
    return -np.log(lost + (1 - lost) * np.exp(-nats))


@hot_kernel
def count_outcome(p: Parameters, counts: ReliabilityBin, heard: bool, chance: float) -> None:
    """Count one prediction and its answer. A full bin is halved, so that it follows the feed."""
    if heard:
        counts.hits += 1
    else:
        counts.misses += 1
    counts.predicted_hits += chance
    counts.predicted_misses += 1 - chance
    if min(counts.hits, counts.misses) > p.bin_memory_outcomes or counts.hits > p.bin_memory_hits:
        counts.hits /= 2
        counts.misses /= 2
        counts.predicted_hits /= 2
        counts.predicted_misses /= 2
