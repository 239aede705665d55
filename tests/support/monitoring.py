"""The real programs that the monitoring tests run, on loopback."""

import contextlib
import shutil
import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import orjson
import yaml

from tests.support.broker import HOST, free_port
from tests.support.kafka import unavailable, wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def program(*names):
    """The first of these that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not installed")


def run(name, *arguments, **options):
    """The output of a program that must succeed."""
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_yaml(path):
    return yaml.safe_load(path.read_text())


class Service:
    def __init__(self, port):
        self.address = f"{HOST}:{port}"

    def get(self, path, **parameters):
        with urllib.request.urlopen(f"http://{self.address}{path}?{urllib.parse.urlencode(parameters, True)}") as page:
            return orjson.loads(page.read())

    def query(self, expr):
        return self.get("/api/v1/query", query=expr)["data"]["result"]

    def post(self, path, body):
        headers = {"Content-Type": "application/json"}
        urllib.request.urlopen(
            urllib.request.Request(f"http://{self.address}{path}", orjson.dumps(body), headers)
        ).close()

    def is_ready(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{self.address}/-/ready"):
            return True
        return False


@contextlib.contextmanager
def _service(command, config, folder):
    service = Service(free_port())
    folder.mkdir()
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = [*command, "--config.file=config.yml", f"--web.listen-address={service.address}"]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: service.is_ready() or process.poll() is not None, command[0])
            assert process.poll() is None, (folder / "log").read_text()
            yield service
        finally:
            process.kill()


@contextlib.contextmanager
def webhook():
    """Its URL, and the alerts that have been posted to it, each with its `receiver`."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))
            alerts.extend(alert | {"receiver": sent["receiver"]} for alert in sent["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}", alerts
        server.shutdown()


def alertmanager(folder, webhook=None):
    """With our configuration. A webhook gets every notification, with no wait."""
    config = read_yaml(DEPLOY / "alertmanager/alertmanager.yml")
    if webhook:
        for receiver in config["receivers"]:
            receiver["webhook_configs"] = [{"url": webhook, "send_resolved": True}]
        for route in [config["route"], *config["route"]["routes"]]:
            route |= {"group_wait": "1s", "group_interval": "1s"}
    command = [program("prometheus-alertmanager", "alertmanager"), "--storage.path=data", "--cluster.listen-address="]
    return _service(command, config, folder / "alertmanager")


def prometheus(folder, worker_ports, alertmanager):
    """With our configuration and rules, but faster, and with these addresses in place of the containers' names."""
    config = read_yaml(DEPLOY / "prometheus/prometheus.yml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"] = [{"static_configs": [{"targets": [alertmanager.address]}]}]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"{HOST}:{port}" for port in worker_ports]}]
    command = [program("prometheus"), "--storage.tsdb.path=data", "--rules.alert.resend-delay=1s"]
    return _service(command, config, folder / "prometheus")
