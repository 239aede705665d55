"""docker-compose.yml, as far as it can be tested with no Docker engine."""

import os
import re
import stat
import sys
from pathlib import Path

import yaml

from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics import catalog
from tests.support import monitoring as tools
from tests.support.broker import free_port
from tests.support.kafka import wait_until
from tests.support.monitoring import DEPLOY, ROOT

SERVICES = tools.read_yaml(ROOT / "docker-compose.yml")["services"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
METRICS_PORT = MetricsSettings().metrics_port


def host_path(service, path):
    """The file that a container sees at `path`, through its bind mounts."""
    mounts = [volume.split(":")[:2] for volume in SERVICES[service]["volumes"] if volume.startswith(".")]
    return next(ROOT / source / Path(path).relative_to(target) for source, target in mounts if path.startswith(target))


def test_it_is_valid_with_no_variable_set():
    resolved = tools.run("docker-compose", "config", cwd=ROOT, env={"PATH": os.environ["PATH"]})
    assert yaml.safe_load(resolved)["services"].keys() == SERVICES.keys()
    assert "$" not in (ROOT / "docker-compose.yml").read_text()


def test_images_are_pinned_ours_is_not_root_and_ports_are_on_loopback():
    images = [service["image"] for service in SERVICES.values() if "build" not in service]
    assert all(
        re.search(r":v?\d+\.\d+\.\d+", image) for image in [*images, *re.findall("^FROM (.*)", DOCKERFILE, re.M)]
    )
    assert int(re.findall(r"^USER (\d+)", DOCKERFILE, re.M)[-1]) > 0
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", []))
    assert [name for name, service in SERVICES.items() if "healthcheck" not in service] == ["town"]


def test_the_services_name_each_other_and_files_that_exist():
    def listens(address):
        service, port = address.removeprefix("http://").split(":")
        return SERVICES[service]["ports"][0].endswith(f":{port}")

    prometheus = tools.read_yaml(host_path("prometheus", "/etc/prometheus/prometheus.yml"))
    (workers,) = prometheus["scrape_configs"][0]["dns_sd_configs"]
    assert (workers["names"], workers["port"]) == (["worker"], METRICS_PORT)
    assert listens(prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"][0])
    provisioning = host_path("grafana", "/etc/grafana/provisioning")
    assert listens(tools.read_yaml(provisioning / "datasources/prometheus.yml")["datasources"][0]["url"])
    folder = tools.read_yaml(provisioning / "dashboards/femtowatch.yml")["providers"][0]["options"]["path"]
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home == f"{folder}/network.json"
    assert host_path("grafana", home).is_file()
    broker = SERVICES["worker"]["environment"]["FEMTOWATCH_BOOTSTRAP_SERVERS"]
    assert f"://{broker}," in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_grafana_gets_a_password_of_its_own_and_keeps_it(tmp_path):
    shell, script, _ = SERVICES["grafana"]["entrypoint"]

    def password(volume):
        volume.mkdir(exist_ok=True)
        grafana = "sh", "-c", 'cat "$GF_SECURITY_ADMIN_PASSWORD__FILE"'
        return tools.run(shell, host_path("grafana", script), *grafana, env=os.environ | {"GF_PATHS_DATA": str(volume)})

    first = password(tmp_path / "one")
    assert len(first.strip()) == 32
    assert password(tmp_path / "one") == first != password(tmp_path / "other")
    assert stat.S_IMODE((tmp_path / "one/admin-password").stat().st_mode) == 0o600


def test_its_femtowatch_commands_raise_an_outage(kafka):
    """Only addresses are changed: the broker's, the topics' prefix, and a metrics port on loopback for each worker."""

    def start(name):
        service = SERVICES[name]
        port = free_port()
        addresses = {"FEMTOWATCH_BOOTSTRAP_SERVERS": kafka.address, "FEMTOWATCH_METRICS_PORT": str(port)}
        return kafka.start(*service["command"], env=service["environment"] | addresses, port=port)

    def outages(events):
        return [event["cell"] for event in events if (event["event"], event.get("kind")) == ("raised", "outage")]

    workers = [start("worker") for _ in range(SERVICES["worker"]["deploy"]["replicas"])]
    town = start("town")
    cell = outages(kafka.read(catalog.ALARMS, until=outages))[0]
    assert cell in town.output()

    def pages():
        return "".join(worker.get("/metrics") or "" for worker in workers)

    wait_until(lambda: re.search(f'femtowatch_cell_info{{cell="{cell}".*lat=', pages()), "the cell to be on the map")
    wait_until(lambda: pages().count(f'femtowatch_cell_state{{cell="{cell}"}} 3') == 1, "one worker to show it faulty")
    *_, option, check = SERVICES["worker"]["healthcheck"]["test"]
    for worker in workers:
        wait_until(lambda worker=worker: "femtowatch_messages_total{" in worker.get("/metrics"), "a share of the work")
        tools.run(sys.executable, option, check.replace(f":{METRICS_PORT}/", f":{worker.port}/"))

    urls = [f"--url=127.0.0.1:{worker.port}" for worker in workers]

    def status():
        return kafka.run("status", *urls).stdout

    wait_until(lambda: f"{cell}: outage" in (text := status()) and "shows only" not in text, "the whole picture")
    assert all("This shows only" in worker.get("/") for worker in workers)
