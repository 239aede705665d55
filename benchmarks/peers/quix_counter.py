"""Quix Streams with its defaults, counting the messages of each key in its state store."""

import sys
import tempfile

from quixstreams import Application, State


def count(_report: dict, state: State) -> None:
    state.set("count", state.get("count", 0) + 1)


def consume(address: str, topic: str, total: int, state_folder: str) -> None:
    app = Application(
        address,
        consumer_group=f"{topic}.quix",
        auto_offset_reset="earliest",
        state_dir=state_folder,
        loglevel="WARNING",
    )
    app.dataframe(app.topic(topic, value_deserializer="json")).update(count, stateful=True)
    app.run(count=total, collect=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        consume(sys.argv[1], sys.argv[2], int(sys.argv[3]), folder)
