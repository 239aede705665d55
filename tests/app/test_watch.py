"""`femtowatch watch` as a process: the guide's commands on real Prometheus and Alertmanager, and `--publish`."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import orjson

from femtowatch.topics import catalog
from tests.support import monitoring as tools
from tests.support import mro_folder
from tests.support.broker import free_port
from tests.support.kafka import FEMTOWATCH, wait_until
from tests.support.mro_folder import files, start_of, town


def test_the_guide_leads_to_an_alert_that_outlives_a_crash(tmp_path):
    """On MRO files. Only the ports are changed, and Prometheus looks more often."""
    ports = {usual: str(free_port()) for usual in ("9090", "9093", "9610")}

    def here(text):
        return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: ports[port[0]], text).replace(": 5s", ": 1s")

    for name in ("prometheus", "alertmanager"):
        shutil.copytree(tools.DEPLOY / name, tmp_path / "deploy" / name)
    (config := tmp_path / "deploy/prometheus/local.yml").write_text(here(config.read_text()))
    programs = {
        "femtowatch": shlex.join(FEMTOWATCH),
        "alertmanager": tools.program("prometheus-alertmanager", "alertmanager"),
    }
    _, services, (status, alerts) = (
        [re.sub(r"^\S+", lambda name: programs.get(name[0]) or tools.program(name[0]), line) for line in lines]
        for block in re.findall(r"```sh\n(.*?)```", here((tools.ROOT / "docs/watch.md").read_text()), re.S)
        for lines in [block.splitlines()]
    )
    shell = {"shell": True, "cwd": tmp_path, "env": os.environ | {"FEMTOWATCH_METRICS_PORT": ports["9610"]}}

    def start(command):
        process = stack.enter_context(subprocess.Popen(f"exec {command.removesuffix('&')}", **shell))
        stack.callback(process.kill)
        return process

    def output(command):
        return subprocess.run(command, capture_output=True, text=True, **shell).stdout

    def printed():
        events = map(orjson.loads, (tmp_path / "alarms.jsonl").read_bytes().splitlines())
        return list({(event["id"], event["event"]): event["event"] for event in events if "cell" in event}.values())

    cell, _, end = town()[1]
    early = [name for name in files() if start_of(name) + 900 < end]
    shell["env"] |= {"FEMTOWATCH_SETTLE_S": "0.2"}
    mro_folder.write(tmp_path / "mro", early)
    with contextlib.ExitStack() as stack:
        watch, *_ = map(start, services)
        wait_until((tmp_path / "mro.state").exists, "the first files to be read")
        watch.kill()
        watch.wait()
        watch = start(services[0])
        wait_until(lambda: f"{cell}: outage" in output(status), "the alarm to be open again")
        wait_until(lambda: re.search(f"CellOutage.*{cell}", output(alerts)), "the alert")
        assert printed() == ["raised"]
        mro_folder.write(tmp_path / "mro", files().keys() - early)
        wait_until(lambda: printed() == ["raised", "cleared"], "the alarm to clear")
        watch.terminate()
        assert watch.wait() == 0


def test_it_publishes_each_report_once(kafka, tmp_path):
    first, second = list(files())[:2]
    folder = mro_folder.write(tmp_path / "mro", [first])
    command = "watch", folder, "--state", tmp_path / "state", "--publish", "--metrics-port=0"
    command += "--settle-s=0.2", "--straggler-wait-s=1"
    watch = kafka.start(*command)
    wait_until((tmp_path / "state").exists, "the first file to be published")
    watch.kill()
    (folder / "again.gz").write_bytes(files()[first])
    mro_folder.write(folder, [second])
    watch = kafka.start(*command)
    wait_until(lambda: "1 read before" in watch.output(), "the second file to be published")
    assert watch.stop() == 0
    assert len(kafka.records(catalog.REPORTS)) == mro_folder.count(first, second)


def test_the_unit_and_the_profile_run_watch_with_a_state_that_lasts():
    unit = (tools.DEPLOY / "systemd/femtowatch-watch.service").read_text()
    settings = dict(re.findall(r"^(\w+)=(.*)", unit, re.M))
    services = tools.read_yaml(tools.ROOT / "docker-compose.yml")["services"]
    for arguments in (settings["ExecStart"].replace("${FOLDER}", "/mro").split()[1:], services["watch"]["command"]):
        assert arguments[:3] == ["watch", "/mro", "--state"]
    assert Path(settings["ExecStart"].split()[-1]).parent == Path("/var/lib", settings["StateDirectory"])
    home = re.findall("^WORKDIR (.*)", (tools.DEPLOY / "Dockerfile").read_text(), re.M)[-1]
    assert services["watch"]["volumes"] == ["./mro:/mro:ro", f"watch:{home}"]
    scraped = tools.read_yaml(tools.DEPLOY / "prometheus/prometheus.yml")["scrape_configs"][0]["dns_sd_configs"][0]
    assert services["watch"]["networks"]["default"]["aliases"] == scraped["names"]
