import re
from pathlib import Path

import msgspec
import orjson
import pytest

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.kafka.publish import inventory_messages
from femtowatch.streams.local import Pipeline
from femtowatch.topics import catalog, messages
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import CellInfo, Inventory
from femtowatch.topics.observations import decode_observations
from femtowatch.topics.refusals import REFUSAL_CODES
from tests.support.schemas import load, validator

MESSAGES = [topic.message for topic in catalog.TOPICS if topic.message]
PAGE = (Path(__file__).parents[2] / "docs" / "topics.md").read_text()


def taken(message, value):
    """Whether the product takes it."""
    payload = orjson.dumps(value)
    if message != "cell":
        return not (ReportDecoder().decode if message == "report" else decode_observations)([payload])[1]
    try:
        Inventory().apply(str(value.get("cell")).encode(), payload)
    except InputError:
        return False
    return True


@pytest.mark.parametrize("message", MESSAGES)
def test_examples_pass_and_an_empty_message_does_not(message):
    check = validator(message)
    check.check_schema(check.schema)
    assert load("examples", message)
    for example in load("examples", message):
        check.validate(example)
    assert not check.is_valid({})


@pytest.mark.parametrize(
    ("message", "struct"),
    [
        ("report", messages.Report),
        ("observation", messages.Observation),
        ("estimate", messages.Estimate),
        ("cell", CellInfo),
    ],
)
def test_a_schema_has_the_fields_of_its_type(message, struct):
    schema = load("schemas", message)
    fields = msgspec.structs.fields(struct)
    assert set(schema["properties"]) == {field.name for field in fields}
    assert set(schema["required"]) == {field.name for field in fields if field.required}


@pytest.mark.parametrize("message", ["report", "observation", "cell"])
def test_input_examples_are_taken(message):
    assert all(taken(message, example) for example in load("examples", message))


def cells(count):
    return {f"cell-{number}": -90 for number in range(count)}


ODD_VALUES = [
    *(None, True, -1, 0, 1.5, 10**9, "", "text", [], ["text"], {}, {"": -90}, {"a": None}, {"a": "NIL"}, {"a": [1]}),
    *("x" * messages.MAX_ID_CHARS, "x" * (messages.MAX_ID_CHARS + 1), {"x" * (messages.MAX_ID_CHARS + 1): -90}),
    *(
        cells(most + more)
        for most in (messages.MAX_CELLS_PER_REPORT, messages.MAX_GAINS_PER_OBSERVATION)
        for more in (0, 1)
    ),
]


@pytest.mark.parametrize("message", ["report", "observation"])
def test_the_schema_passes_exactly_what_the_product_takes(message):
    check = validator(message)
    example = load("examples", message)[0]
    for field in [*check.schema["properties"], "unknown"]:
        without = {name: value for name, value in example.items() if name != field}
        for changed in [without, *(example | {field: value} for value in ODD_VALUES)]:
            assert check.is_valid(changed) == taken(message, changed), (field, str(changed.get(field))[:50])


def test_what_the_simulator_and_the_pipeline_write_passes():
    run = simulate(PRESETS["tiny"].but(power_cuts=1, sensing_period_s=300), seed=1)
    pipeline = Pipeline(inventory=run.inventory)
    written = {m: [] for m in MESSAGES}
    written["cell"] = [orjson.loads(value) for *_, value in inventory_messages(run.inventory)]
    for number, stretch in enumerate(run):
        if number in range(16, 22):  # the feed stalls
            continue
        written["alarm"] += pipeline.push(stretch.reports, stretch.observations)
        written["report"] += map(orjson.loads, report_lines(stretch.reports)[:5])
        written["observation"] += stretch.observations[:2]
        written["estimate"] += pipeline.estimates[:2]
    assert {"raised", "cleared", "incident", "feed_stalled", "feed_resumed"} <= {e["event"] for e in written["alarm"]}
    for message in set(MESSAGES) - {"dead-letter"}:
        assert written[message]
        check = validator(message)
        for value in written[message][:300]:
            check.validate(orjson.loads(msgspec.json.encode(value)))


def row(topic):
    name = f"`{topic.suffix}`"
    message = topic.message
    days = topic.retention and topic.retention.days
    partitions = f"`{topic.partitions_setting}`" if topic.partitions_setting else "1"
    return (
        name,
        f"[{message}](../topics/schemas/{message}.json)" if message else "internal",
        topic.key,
        "as its input" if topic in catalog.CHANGELOGS else partitions,
        f"{days} day{'s' * (days > 1)}" if days else "compacted",
        topic.writer,
        topic.reader,
    )


def test_the_page_has_every_topic_as_declared():
    assert "\n".join(f"| {' | '.join(row(topic))} |" for topic in catalog.TOPICS if topic.message) in PAGE
    assert all(f"`{topic.suffix}`" in PAGE for topic in catalog.TOPICS if topic not in catalog.CHANGELOGS)


def test_the_page_and_the_schema_have_every_refusal_and_limit():
    assert load("schemas", "dead-letter")["properties"]["code"]["enum"] == list(REFUSAL_CODES)
    assert all(f"| `{code}` |" in PAGE for code in REFUSAL_CODES)
    for limit, unit in [
        (messages.MAX_MESSAGE_BYTES, "bytes"),
        (messages.MAX_CONTAINERS, "objects"),
        (messages.MAX_CELLS_PER_REPORT, "cells"),
        (messages.MAX_GAINS_PER_OBSERVATION, "gains"),
        (messages.MAX_ID_CHARS, "characters"),
    ]:
        assert f"{limit:,} {unit}" in PAGE


def test_the_pages_examples_pass():
    examples = re.findall(r'\{"(?:ts|id)".*\}', PAGE)
    for message, example in zip(["report", "observation", "alarm"], examples, strict=True):
        validator(message).validate(orjson.loads(example))
