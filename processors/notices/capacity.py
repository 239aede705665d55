"""The notice that a stage has no room for more cells."""

from femtowatch.processors.notices.feed_problems import OpenProblems

QUIET_S = 3600.0  # with no cell turned away, after which the problem is over


def review_capacity(problems: OpenProblems, max_cells: int, refused_at: float, now: float) -> None:
    """`refused_at` is when either stage last turned a cell away."""
    if now - refused_at < QUIET_S:
        summary = (
            f"The feed names more cells than max_cells allows ({max_cells:,} in a partition), and the excess ones are"
            " not watched. Raise max_cells or add partitions, or find out why cells' ids keep changing."
        )
        problems.begin("capacity", None, now, summary)
    else:
        problems.end("capacity", None, now)
