"""How long the oldest message has waited in a watermark or a merge, which know no wall clock themselves."""

from collections import deque


class HeldAge:
    """Messages leave in order of time. So the newest one that waited at some moment waits while its time is held."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, float]] = deque()  # the newest time that was held, and since when

    def seconds(self, held_span: tuple[float, float], now: float) -> float:
        earliest, newest = held_span
        marks = self._marks
        if not marks or marks[-1][0] != newest:
            marks.append((newest, now))
        while marks and not earliest <= marks[0][0] <= newest:
            marks.popleft()
        return now - marks[0][1] if marks else 0.0
