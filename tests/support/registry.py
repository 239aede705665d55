"""Apicurio's Schema Registry on loopback, from its Maven artefact, and a gateway to put before it."""

import contextlib
import shutil
import signal
import ssl
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import orjson

from tests.support.broker import HOST, START_TIMEOUT_S, free_port, jar_folder

VERSION = "2.3.1.Final"
UNPACK = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:unpack"
JVM_OPTIONS = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
API = "/apis/ccompat/v6"  # where it speaks Confluent's protocol


def fetch_jar():
    folder = jar_folder().with_name(f"apicurio-registry-{VERSION}")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            artefact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            command = ["mvn", "--quiet", "--batch-mode", UNPACK, artefact, f"-DoutputDirectory={scratch}/app"]
            subprocess.run(command, cwd=scratch, check=True)
            if not folder.exists():  # another run may have been quicker
                shutil.move(Path(scratch, "app"), folder)
    return folder / f"apicurio-registry-app-{VERSION}-runner.jar"


class Registry:
    """It keeps schemas in memory, and numbers them from 1 in the order in which they are registered."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}{API}"
        self.log = self.folder / "registry.log"
        self._properties = {"quarkus.http.host": HOST, "quarkus.http.port": self.port}
        self._process = None

    def register(self, subject, schema, kind="AVRO", references=()):
        """Gives the schema's id. `references` are pairs of a name and a subject."""
        text = schema if isinstance(schema, str) else orjson.dumps(schema).decode()
        others = [{"name": name, "subject": other, "version": 1} for name, other in references]
        body = orjson.dumps({"schema": text, "schemaType": kind, "references": others})
        request = urllib.request.Request(
            f"{self.url}/subjects/{subject}/versions", body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as answer:
            return orjson.loads(answer.read())["id"]

    def start(self):
        options = [f"-D{name}={value}" for name, value in self._properties.items()]
        command = ["java", *JVM_OPTIONS, *options, "-jar", fetch_jar()]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the registry did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.2)
        return self

    @contextlib.contextmanager
    def frozen(self):
        """It takes connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.url}/subjects"):
            return True
        return False

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Gateway(ThreadingHTTPServer):
    """Mutual TLS and a login before a registry, whose own login needs an identity server.

    `folder` has the files of `secured.make_certificates`.
    """

    def __init__(self, registry, folder, authorization):
        super().__init__((HOST, 0), _Forward)
        self.registry = registry
        self.authorization = authorization
        self.url = f"https://{HOST}:{self.server_port}"
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
        context.load_cert_chain(folder / "broker.pem", folder / "broker.key")
        context.verify_mode = ssl.CERT_REQUIRED
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != self.server.authorization:
            return self.send_error(401)
        try:
            answer = urllib.request.urlopen(self.server.registry.url + self.path)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            body = answer.read()
        self.send_response(answer.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
