import re
import shlex
import subprocess
from pathlib import Path

from tests.support.guides import DOCS, follow
from tests.support.kafka import wait_until
from tests.support.monitoring import program


def test_the_guide_to_files_gives_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("files.md")[0] > 10


def kafka_commands(kafka):
    """The guide's commands, on the tests' broker and topics."""
    _, commands = follow("kafka.md")
    ours = {
        "127.0.0.1:9092": kafka.address,
        "kafka-1:9092": kafka.address,
        "ran.reports": f"{kafka.prefix}.ran",
        "femtowatch.alarms": f"{kafka.prefix}.alarms",
    }
    return [[ours.get(word, word) for word in shlex.split(command.removesuffix("&"))] for command in commands]


def test_the_guide_to_kafka_shows_a_towns_alarms(kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate, worker, status, kcat, _ = kafka_commands(kafka)
    assert kafka.run(*simulate[1:]).returncode == 0
    running = kafka.start_worker(*worker[2:])
    wait_until(lambda: "fap-0016" in (running.get("/api/cells") or ""), "the worker to hear the cells")
    assert "Cells: " in kafka.run(*status[1:], env={"FEMTOWATCH_METRICS_PORT": str(running.port)}).stdout
    read = [program("kcat"), *kcat[1:]]
    wait_until(lambda: subprocess.run(read, capture_output=True).stdout.count(b'"cleared"') == 3, "three outages")


def test_the_guide_to_kafka_brings_a_foreign_topic_to_the_worker(kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worker = kafka_commands(kafka)[-1]
    sample = Path("sample.jsonl").read_bytes()
    kafka.produce(
        f"{kafka.prefix}.ran",
        [sample.replace(b"1769864400000", b"%d" % (1_769_864_400_000 + 5000 * n)) for n in range(1500)],
    )
    running = kafka.start_worker(*worker[2:])
    wait_until(lambda: "fap-12" in (running.get("/api/cells") or ""), "the worker to hear the cells")


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
