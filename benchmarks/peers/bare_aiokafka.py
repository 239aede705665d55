"""Fetches and parses, and keeps nothing."""

import asyncio
import sys

import orjson
from aiokafka import AIOKafkaConsumer


async def consume(address: str, topic: str, left: int) -> None:
    options = {"bootstrap_servers": address, "group_id": f"{topic}.bare", "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        while left > 0:
            for records in (await consumer.getmany(timeout_ms=1000, max_records=2000)).values():
                for record in records:
                    orjson.loads(record.value)
                left -= len(records)


if __name__ == "__main__":
    asyncio.run(consume(sys.argv[1], sys.argv[2], int(sys.argv[3])))
