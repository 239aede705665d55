"""Builds the estimator that the settings name."""

from collections.abc import Callable

from femtowatch.processors.sensing.adaptive import AdaptiveEstimator
from femtowatch.processors.sensing.consensus import Consensus
from femtowatch.processors.sensing.estimator import Estimator
from femtowatch.processors.sensing.published import PublishedEstimator
from femtowatch.processors.sensing.settings import SensingSettings


def estimator_factory(settings: SensingSettings) -> Callable[[], Estimator]:
    """Raises InputError for a disconnected graph, whichever the estimator."""
    consensus = Consensus(settings.sensor_graph, settings.consensus == "converged")
    if settings.estimator == "adaptive":
        return AdaptiveEstimator
    return lambda: PublishedEstimator(settings, consensus)
