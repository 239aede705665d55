"""A watched folder, on a clock that the test moves."""

import gzip
import io
import math
import os
import random
import shutil
import signal
import tarfile
import time
import weakref
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from femtowatch.cli import cli
from femtowatch.feeds import files as reading
from femtowatch.feeds.settings import FeedSettings
from femtowatch.streams.local import Pipeline
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.streams.state_file import StateFile
from femtowatch.streams.watch import service
from femtowatch.streams.watch.ledger import Ledger, Used
from femtowatch.streams.watch.service import Watch
from femtowatch.streams.watch.settings import WatchSettings
from femtowatch.streams.watch.sinks import Detecting
from femtowatch.streams.worker.health import Health
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from tests.support import mro_folder, writers
from tests.support.mro_folder import SITES, count, files, start_of, town
from tests.support.town import alarms


class Killed(BaseException):
    pass


class Rig:
    def __init__(self, tmp_path):
        self.folder = tmp_path / "mro"
        self.state = tmp_path / "watch.state"
        self.folder.mkdir()
        self.events = []
        self.now = 0.0
        self._began = time.time()
        self.restart()

    def restart(self, **feed):
        """As after `kill -9`: only the state file is left."""
        self.pipeline = Pipeline()
        inventory = Inventory()
        self.metrics = Metrics(MetricsSettings(), inventory)
        options = {"settings": WatchSettings(), "feed": FeedSettings(**feed), "inventory": inventory}
        self.health = Health(60)
        sink = self.sink = Detecting(self.pipeline, self.metrics)
        self.watch = Watch(self.folder, StateFile(self.state), sink, self.events.extend, health=self.health, **options)

    def drop(self, name, content=None, mode="wb"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        with (self.folder / name).open(mode) as file:
            file.write(files()[name] if content is None else content)

    def wait(self, seconds):
        """A few looks at the folder, close together at first."""
        began = self.now
        for after_s in [*(s for s in (0, 6, 20, 40, 61, 70, 200) if s < seconds), seconds]:
            self.now = began + after_s
            self.watch.step(self.now, self._began + self.now)
            self.watch._save_from = 0  # saving is paced by the real clock

    @property
    def reports(self):
        counts = self.pipeline.counts()
        return counts["reports"] + counts["held"] + counts["late"] + counts["ahead"]

    def metric(self, name, **labels):
        samples = (
            one
            for family in text_string_to_metric_families(self.metrics.exposition().decode())
            for one in family.samples
        )
        (value,) = (
            one.value for one in samples if one.name == f"femtowatch_{name}" and labels.items() <= one.labels.items()
        )
        return value

    def notices(self):
        return [(e["event"], e.get("source")) for e in self.events if e.get("code") == "refused" or "code" not in e
                if e["event"].startswith("feed_")]  # fmt: skip


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The alarms of `detect`."""
    pipeline = Pipeline()
    chunks = reading.read([mro_folder.write(tmp_path_factory.mktemp("mro"))])
    events = alarms([event for chunk in chunks for event in pipeline.push(chunk.reports)] + pipeline.finish())
    assert [(event["event"], event["cell"]) for event in events] == [(e, town()[1][0]) for e in ("raised", "cleared")]
    return events


def told(events):
    return [(event["event"], event["cell"]) for event in alarms(events)]


def packed(kind, members):
    stored = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(stored, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=stored, mode="w:gz", compresslevel=1) as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return stored.getvalue()


@pytest.mark.parametrize("seed", [1, 2])
def test_half_written_shuffled_and_repeated_files_give_the_alarms_of_detect(rig, expected, seed):
    rng = random.Random(seed)
    names = sorted(files(), key=lambda name: start_of(name) + rng.uniform(0, 1800))
    for number, name in enumerate(names):
        content = files()[name]
        rig.drop(name, content[: len(content) // 2])
        rig.wait(rng.choice([0.1, 7]))
        rig.drop(name, content[len(content) // 2 :], "ab")
        if rng.random() < 0.3:
            rig.drop(f"again/{number}.xml", gzip.decompress(files()[rng.choice(names[: number + 1])]))
        rig.wait(rng.choice([0.1, 12]))
        if number == 15:
            rig.restart()
    rig.wait(300)
    assert (told(rig.events), rig.notices(), rig.reports) == (told(expected), [], len(town()[0]))


def test_sites_that_deliver_one_by_one_give_the_alarms_of_detect(rig, expected):
    names = list(files())
    for first in range(0, len(names), SITES):
        for name in names[first : first + SITES]:
            rig.drop(name)
            rig.wait(30)
        rig.wait(800)
        assert rig.pipeline.counts()["reports"] == count(*names[: first + SITES])
    assert (told(rig.events), rig.notices()) == (told(expected), [])


def test_a_first_start_is_not_ready_and_saves_as_it_goes(rig, expected, monkeypatch):
    def save_and_crash(state, watch):
        size_bytes = save(state, watch)
        saved.append(rig.reports)
        if len(saved) == 2:
            raise Killed
        return size_bytes

    save = StateFile.save
    saved = []
    mro_folder.write(rig.folder)
    monkeypatch.setattr(service, "_SAVE_EVERY_S", 0)
    monkeypatch.setattr(service, "_MOST_BUSY", math.inf)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(StateFile, "save", save_and_crash)
        rig.wait(100)
    assert rig.health.status() == "recovering" and 0 < saved[-1] < len(town()[0])
    rig.restart()
    rig.drop("more.jsonl", writers.json_lines([town()[0][-1]]))
    rig.wait(100)
    assert (rig.events, rig.reports, rig.health.status()) == (expected, len(town()[0]) + 1, "running")


def test_a_row_whose_writer_pauses_is_read_once_it_is_whole(rig):
    text = writers.wide_csv(town()[0][:300])
    cut = text.index(b"\n", 4000) + 25
    rig.drop("feed.csv", text[:cut])
    rig.wait(300)
    assert rig.reports == text[:cut].count(b"\n") - 1
    cut = text.index(b"\n", 8000)
    for end in (cut, None):
        rig.drop("feed.csv", text[:end])
        rig.wait(300)
        assert rig.reports == len(text[:end].splitlines()) - 1
    assert rig.metric("dead_letters_total", stage="fap", reason="malformed") == 0


def test_a_looping_link_costs_nothing(rig):
    (rig.folder / "loop").symlink_to("loop")
    rig.drop(name := next(iter(files())))
    rig.wait(35)
    assert (rig.reports, rig.notices()) == (count(name), [])


def test_detect_leaves_a_watchers_state_alone_while_it_runs_and_keeps_its_list_of_files(rig, tmp_path):
    names = list(files())
    mro_folder.write(rig.folder, names[:SITES])
    rig.wait(100)
    command = ["detect", str(mro_folder.write(tmp_path / "more", names[SITES : 2 * SITES])), "--state", str(rig.state)]
    with StateFile(rig.state).locked():
        refused = CliRunner().invoke(cli, command)
    assert (refused.exit_code, "in use" in refused.output) == (2, True)
    assert CliRunner().invoke(cli, command).exit_code == 0
    rig.restart()
    rig.wait(100)
    assert rig.reports == count(*names[: 2 * SITES])


def test_the_age_of_the_oldest_held_report_is_shown(rig, monkeypatch):
    def age_s():
        return rig.metric("oldest_held_seconds", stage="fap")

    monkeypatch.setattr("femtowatch.streams.metrics.time.monotonic", lambda: rig.now)
    for first in range(0, 3 * SITES, SITES):
        rig.wait(800)
        for name in list(files())[first : first + SITES]:
            rig.drop(name)
            rig.wait(20)
    assert 20 < age_s() <= 60
    rig.wait(800)
    assert age_s() == 0


def test_a_crash_before_the_save_repeats_alarms_and_loses_none(rig, expected, monkeypatch):
    def crash(*_):
        raise Killed

    mro_folder.write(rig.folder, list(files())[: 2 * SITES])
    rig.wait(100)
    mro_folder.write(rig.folder, list(files())[2 * SITES :])
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(StateFile, "save", crash)
        rig.wait(100)
    for _ in range(2):
        rig.restart()
        rig.wait(100)
    assert (alarms(rig.events), rig.reports) == (2 * expected, len(town()[0]))
    assert {path.name: path.read_bytes() for path in rig.folder.iterdir()} == files()


def test_a_content_counts_once_in_any_packing(rig):
    first, second, third = list(files())[:3]
    rig.drop(first)
    rig.wait(35)
    as_zip = packed("zip", {"b.xml": gzip.decompress(files()[second])})
    rig.drop("bundle.tar.gz", packed("tar", {"a.xml.gz": files()[first], "b.zip": as_zip}))
    rig.drop(second)
    rig.wait(35)
    rig.restart()
    rig.drop("all.zip", packed("zip", {name: files()[name] for name in (first, second, third)}))
    rig.wait(35)
    assert (rig.reports, rig.notices()) == (count(first, second, third), [])


@pytest.mark.parametrize("packing", ["gz", "xml", "zip", "tar"])
def test_a_cut_file_costs_only_itself_and_is_read_when_completed(rig, packing):
    good, cut = list(files())[:2]
    xml = gzip.decompress(files()[cut])
    whole = {"gz": files()[cut], "xml": xml}.get(packing) or packed(packing, {"a.xml": xml})
    rig.drop(good)
    rig.drop("cut", whole[: len(whole) * 3 // 4])
    rig.drop("other.xml.gz.part", files()[list(files())[2]])
    rig.wait(100)
    assert (rig.reports, rig.notices()) == (count(good), [("feed_problem", "cut")])
    assert b'code="refused",source="cut"' in rig.metrics.exposition()
    rig.restart()
    rig.wait(100)
    rig.drop("cut", whole)
    rig.wait(35)
    assert (rig.reports, rig.notices()) == (count(good, cut), [("feed_problem", "cut"), ("feed_problem_over", "cut")])


@pytest.mark.parametrize("write", [writers.json_lines, writers.wide_csv])
def test_text_that_grows_is_read_once(rig, write):
    text = write(town()[0][:300])
    at_line_end = text.index(b"\n", 4000) + 1
    rig.drop("feed", text[:at_line_end])
    rig.wait(35)
    assert rig.reports == text[:at_line_end].count(b"\n") - (write is writers.wide_csv)
    for at in range(at_line_end, 12_000, 100):  # never still, and mostly in the middle of a line
        rig.drop("feed", text[at : min(at + 100, 12_000)], "ab")
        rig.wait(1)
    assert rig.reports > text[:8000].count(b"\n")
    rig.restart()
    (rig.folder / "feed").unlink()
    rig.drop("feed.1.gz", gzip.compress(text))
    rig.drop("half a copy", text[:at_line_end])
    rig.wait(100)
    assert (rig.reports, rig.notices()) == (300, [])
    assert rig.metric("dead_letters_total", stage="fap", reason="malformed") == 0


def test_a_file_refused_for_a_setting_is_read_after_a_restart_with_the_right_one(rig):
    indices = [report | {"rsrp": {report["serving"]: 50}} for report in town()[0][:200]]
    rig.drop("indices.jsonl", writers.json_lines(indices))
    rig.drop(os.fsdecode(b"\xff.pdf"), b"%PDF\n")
    rig.wait(35)
    assert sorted(rig.notices()) == [("feed_problem", "\\xff.pdf"), ("feed_problem", "indices.jsonl")]
    rig.restart(unit="lte-index")
    rig.wait(35)
    assert (rig.reports, rig.notices()[2:]) == (200, [("feed_problem_over", "indices.jsonl")])


def test_a_refused_files_problem_ends_after_an_hour(rig):
    rig.drop("notes.pdf", b"%PDF\n")
    rig.wait(3500)
    assert rig.notices() == [("feed_problem", "notes.pdf")]
    rig.wait(200)
    assert rig.notices()[1:] == [("feed_problem_over", "notes.pdf")]


def test_a_stall_is_told_by_the_feeds_period(rig):
    for number in range(20):
        rig.drop(f"{number}.jsonl", writers.json_lines(town()[0][100 * number : 100 * number + 100]))
        rig.wait(900)
    rig.wait(600)
    assert rig.notices() == []
    rig.drop("again.jsonl", (rig.folder / "0.jsonl").read_bytes())
    rig.wait(100)
    rig.restart()
    rig.wait(2000)
    assert rig.notices() == [("feed_stalled", "reports-0")]
    assert [problem["event"] for problem in rig.metrics.present().problems] == ["feed_stalled"]
    rig.drop("next.jsonl", writers.json_lines(town()[0][2000:2100]))
    rig.wait(35)
    assert rig.notices()[1:] == [("feed_resumed", "reports-0")]


def test_a_stall_is_told_only_once_nothing_is_held(rig, monkeypatch):
    mro_folder.write(rig.folder, list(files())[: 4 * SITES])
    rig.wait(100)
    with monkeypatch.context() as patch:
        patch.setattr(type(rig.pipeline.fap.watermark), "held", 1)
        rig.wait(9000)
    assert rig.notices() == []
    rig.wait(1)
    assert rig.notices() == [("feed_stalled", "reports-0")]


def test_a_folder_that_goes_away_is_a_problem_and_is_not_read_again(rig):
    mro_folder.write(rig.folder, list(files())[:SITES])
    rig.wait(35)
    away = rig.folder.rename(rig.folder.with_name("away"))
    rig.wait(35)
    away.rename(rig.folder)
    rig.wait(35)
    assert [event for event, _ in rig.notices()] == ["feed_problem", "feed_problem_over"]
    assert rig.reports == count(*list(files())[:SITES])


def test_a_full_ledger_reads_no_old_file_again(rig, caplog):
    rig.watch.ledger._max_entries = 4
    for name in list(files())[: 4 * SITES]:
        rig.drop(name)
        rig.wait(70)
    state = rig.watch.ledger.snapshot()
    before = rig.reports
    assert max(len(state["files"]), len(state["contents"])) <= 4
    rig.restart()
    with caplog.at_level("INFO"):
        rig.wait(35)
    assert caplog.text == ""
    for path in rig.folder.iterdir():
        path.chmod(0o440)
    rig.wait(100)
    assert rig.reports == before == count(*list(files())[: 4 * SITES])


def test_the_ledger_keeps_a_place_for_a_file_that_waits():
    ledger = Ledger(max_entries=10)
    for number in range(1, 30):
        ledger.add_file(number, 10 * number)
        ledger.contents[number] = Used(float(number), 1, number)
    ledger.trim(oldest_waiting_ns=55)
    assert not ledger.has_file(99, 55)
    assert all(ledger.has_file(number, 10 * number) for number in range(1, 30))


def test_one_state_serves_one_process(tmp_path):
    (unfinished := tmp_path / ".state.abcd1234.saving").touch()
    with StateFile(tmp_path / "state").locked(), pytest.raises(InputError, match="in use"):
        assert not unfinished.exists()
        StateFile(tmp_path / "state").locked().__enter__()


def test_what_the_python_api_stored_before_returning_it_is_printed_once(rig, expected):
    rig.pipeline.unreturned = list(expected)
    StateFile(rig.state).save(rig.pipeline)
    for _ in range(2):
        rig.restart()
        rig.wait(1)
    assert rig.events == expected


def test_a_signal_that_falls_in_a_finalizer_stops_it(rig):
    sleeps = []

    def sleep(seconds):
        sleeps.append(seconds)
        assert len(sleeps) == 1
        weakref.finalize(set(), signal.default_int_handler, signal.SIGTERM, None)

    rig.watch.run(sleep)
    assert len(sleeps) == 1


@pytest.mark.parametrize("name", ["format2_overlap.state", "format2_waiting.state"])
def test_a_state_of_format_2_goes_on_with_the_reports_that_waited_in_it(rig, expected, name):
    """The release stored these after the town's first two periods, with a negative pause between deliveries."""
    for suffix in ("", ".key"):
        shutil.copy(Path(__file__).with_name(name + suffix), f"{rig.state}{suffix}")
    rig.restart()
    assert rig.pipeline.counts()["held"] > 1000
    mro_folder.write(rig.folder, list(files())[2 * SITES :])
    rig.wait(1000)
    assert (told(rig.events), rig.pipeline.counts()["reports"]) == (told(expected), len(town()[0]))
