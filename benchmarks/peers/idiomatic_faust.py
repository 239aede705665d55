"""Faust as its manual has it: a Record model, and a table write for each event."""

import asyncio
import sys
import tempfile

import faust


class Report(faust.Record, serializer="json"):
    ts: float
    serving: str
    rsrp: dict
    ue: str | None = None


async def consume(address: str, topic: str, total: int, data_folder: str) -> None:
    app = faust.App(
        f"{topic}.faust",
        broker=f"kafka://{address}",
        datadir=data_folder,
        topic_partitions=8,
        topic_disable_leader=True,
        web_enabled=False,
    )
    counts = app.Table("counts", default=int)
    done = asyncio.Event()

    @app.agent(app.topic(topic, key_type=bytes, value_type=Report))
    async def count(reports: faust.StreamT) -> None:
        async for number, report in reports.enumerate(1):
            counts[report.serving] += 1
            if number == total:
                done.set()

    await app.start()
    await done.wait()
    await app.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(consume(sys.argv[1], sys.argv[2], int(sys.argv[3]), folder))
