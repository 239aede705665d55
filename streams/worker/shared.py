"""What all workers must hold in common: the key that hides phone ids, and the inventory."""

import asyncio
import logging
import secrets

from femtowatch.feeds.sheets.cells import CellsFile
from femtowatch.streams.kafka import client, security, topic_admin, topic_checks
from femtowatch.streams.kafka.reader import Reader, reading
from femtowatch.streams.settings import KafkaSettings
from femtowatch.streams.worker.settings import PSEUDONYM_KEY_VARIABLE, WorkerSettings
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.pseudonyms import new_key

log = logging.getLogger(__name__)

MIN_KEY_CHARS = 16
FILE_POLL_S = 2.0


async def pseudonym_key(kafka: KafkaSettings, settings: WorkerSettings) -> bytes:
    """The user's key, or else the first in the key topic: of workers that start together, all take the same."""
    given = security.secret(PSEUDONYM_KEY_VARIABLE, settings.pseudonym_key_file, "pseudonym_key_file") or ""
    if given or settings.pseudonym_key_file:
        if len(given) < MIN_KEY_CHARS:
            raise InputError(f"the pseudonym key must have at least {MIN_KEY_CHARS} characters")
        return given.encode()
    plan = topic_admin.plan(catalog.PSEUDONYM_KEY, kafka)
    await topic_admin.ensure(kafka, [plan])
    await topic_checks.check(kafka, {plan.name: catalog.PSEUDONYM_KEY})
    async with reading(kafka, plan.name, [0]) as reader:
        if not await reader.unread():
            await client.send(kafka, [(plan.name, secrets.token_bytes(8), new_key())])
        keys = [record.value async for _, record in reader.records() if record.value]
    if not keys:
        raise InputError(f"topic {plan.name} holds no key: delete it, or give a key of your own")
    return keys[0]


async def read_cells_topic(reader: Reader, inventory: Inventory, follow: bool = False) -> None:
    async for partition, record in reader.records(follow):
        try:
            inventory.apply(record.key or b"", record.value)
        except InputError as error:
            log.error("skipped %s[%d] offset %d: %s", reader.topic, partition, record.offset, error)


async def follow_cells_file(file: CellsFile, inventory: Inventory) -> None:
    while True:
        try:
            if file.refresh(inventory):
                log.info("read the inventory: %d cells", len(inventory.cells))
        except InputError as error:
            log.error("keeping the inventory as it was: %s", error)
        await asyncio.sleep(FILE_POLL_S)
