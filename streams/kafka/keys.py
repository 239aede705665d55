"""Names for areas that put each on a chosen partition."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from aiokafka.partitioner import DefaultPartitioner

from femtowatch.topics import wire


def partition_of(key: bytes | None, partitions: int) -> int:
    """By murmur2, as our producers and Java's choose it."""
    numbers = range(partitions)
    return DefaultPartitioner()(key, numbers, numbers)


def area_names(homes: Sequence[int], partitions: int) -> list[str]:
    """A name for each area, which both a producer and the re-keying stage hash to its partition in `homes`."""
    names = [""] * len(homes)
    unnamed = defaultdict(list)
    for area, home in reversed(list(enumerate(homes))):
        unnamed[home].append(area)
    candidates = (f"area-{number}" for number in count(1))
    for _ in homes:
        for name in candidates:
            if unnamed[home := wire.shard_of(name, partitions)] and partition_of(name.encode(), partitions) == home:
                names[unnamed[home].pop()] = name
                break
    return names
