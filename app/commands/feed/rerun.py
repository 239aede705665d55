"""The pipeline over a whole feed, as `detect` runs it, for the commands that then look at what happened."""

from collections.abc import Sequence

from femtowatch.commands.feed.reading import Reading
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.sheets import cells
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.streams.history import Past
from femtowatch.streams.local import Pipeline


class Rerun:
    def __init__(
        self, paths: Sequence[str], feed: FeedSettings, detector: DetectorSettings, sensing: SensingSettings
    ) -> None:
        self.inventory = cells.load(feed, paths)
        self.reading = Reading(paths, feed)
        self.pipeline = Pipeline(detector, sensing, self.inventory)
        self.pipeline.history.follow()
        self.heard = set[str]()  # the names in the feed's reports
        self._most_heard = 10 * detector.max_cells

    def past(self) -> Past:
        """Run to the end of the feed."""
        history = self.pipeline.history
        history.is_bounded = False
        for chunk in self.reading:
            if len(self.heard) < self._most_heard:
                self.heard.update(chunk.reports.names)
            history.add(self.pipeline.push(chunk.reports, chunk.observations))
        history.add(self.pipeline.finish())
        self.reading.refusals.summarise()
        return Past.of(self.inventory, history)
