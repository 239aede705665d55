"""`femtowatch` with the faults that WORKER_FAULT lists, with commas between.

kill:STEP:STAGE   kill -9 itself at that step of one of the stage's checkpoints
short-chains      small pieces and frequent full snapshots, so that every step has something to be cut short
crash-on:TEXT     a bug in the FAP stage, met on the message that holds this text
hang              the FAP stage never returns
ignore-rejects    the safeguard off: checkpoints go on past output that Kafka rejected
"""

import os
import signal
import time

from femtowatch.cli import main
from femtowatch.streams.kafka import producer
from femtowatch.streams.worker import checkpoint_log, partition, stages

STEPS = ["cut", "output", "some-pieces", "pieces", "some-deletions", "deletions", "commit"]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill(step, stage):
    """At the first checkpoint that replaces an older one."""
    checkpoint = partition.Partition.checkpoint
    write = partition.Partition._write
    cut = checkpoint_log.ChainWriter.capture
    now = {}

    def at(here):
        if here == step and now.get("stage") == stage and now.get("replaces"):
            die()

    def cutting(self, *arguments):
        made = cut(self, *arguments)
        now["replaces"] = len(made.replaces) > 1
        at("cut")
        return made

    async def writing(self, records):
        items = list(records)
        kind = "pieces" if any(value for _, value in items) else "deletions"
        if kind == "pieces":
            at("output")
        await write(self, items[: len(items) // 2])
        at(f"some-{kind}")
        await write(self, items[len(items) // 2 :])
        at(kind)

    async def checkpointing(self, commit):
        now.update(stage=self.runner.stage, replaces=False)
        await checkpoint(self, commit)
        at("commit")

    partition.Partition.checkpoint = checkpointing
    partition.Partition._write = writing
    checkpoint_log.ChainWriter.capture = cutting


def short_chains():
    checkpoint_log.PIECE_BYTES = 2000
    checkpoint_log.MAX_LINKS = 3


def crash_on(text):
    consume = stages.FapRunner.consume

    def consuming(self, records):
        consume(self, records)
        if any(text.encode() in record.value for record in records):
            raise ZeroDivisionError("a bug")

    stages.FapRunner.consume = consuming


def hang():
    stages.FapRunner.consume = lambda *_: time.sleep(3600)


def ignore_rejects():
    """As with Faust's own commits: a write that fails counts as done."""
    write = producer.Producer.write

    async def writing(self, target, messages):
        try:
            return await write(self, target, messages)
        except ValueError:
            return 1, None

    producer.Producer.write = writing


if __name__ == "__main__":
    for fault in os.environ["WORKER_FAULT"].split(","):
        name, *arguments = fault.split(":")
        globals()[name.replace("-", "_")](*arguments)
    main()
