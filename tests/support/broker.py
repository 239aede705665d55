"""Apache Kafka in KRaft mode on loopback, from its Maven artefact. `make kafka` runs one until Ctrl-C."""

import argparse
import base64
import contextlib
import functools
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

KAFKA_VERSION = "4.1.1"
OLDEST_JAVA = 17
HOST = "127.0.0.1"
START_TIMEOUT_S = 180
CLUSTER_ID = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
_PORTS = itertools.count(uuid.uuid4().int)  # each process goes on from a place of its own

POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>femtowatch</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>"""
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

# A small heap and the quick compiler alone: the broker shares its cores with what is being tested.
JVM_OPTIONS = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
    "background.threads": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,  # after a kill, the broker's next life waits this long to register
}


class BrokerError(RuntimeError):
    pass


def jar_folder():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "femtowatch" / f"kafka-{KAFKA_VERSION}"


@functools.cache
def java_release():
    """0 without Java."""
    told = shutil.which("java") and subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    return int(found[1]) if (found := re.search(r'version "(\d+)', told or "")) else 0


def missing_tool():
    """Why no broker can run here, or None."""
    if java_release() < OLDEST_JAVA:
        return f"Apache Kafka needs Java {OLDEST_JAVA} or later, and there is none on PATH"
    if not jar_folder().exists() and not shutil.which("mvn"):
        return "Apache Kafka's jars come through Maven, and `mvn` is not on PATH"
    return None


def fetch_jars():
    folder = jar_folder()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            Path(scratch, "pom.xml").write_text(POM)
            _run(["mvn", "--quiet", "--batch-mode", COPY_JARS, "-DincludeScope=runtime"], cwd=scratch)
            if not folder.exists():  # another run may have been quicker
                Path(scratch, "target", "dependency").rename(folder)
    return folder


def java(main_class, *arguments, options=()):
    return ["java", *JVM_OPTIONS, *options, "-cp", str(fetch_jars() / "*"), main_class, *map(str, arguments)]


def free_port():
    """From below the ports that the system lends to connections, one of which could take it before its server does."""
    for number in _PORTS:
        with contextlib.suppress(OSError), socket.create_server((HOST, port := 10_000 + number % 22_000)):
            return port


def _run(command, cwd=None):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise BrokerError(f"{command[0]} failed:\n{done.stdout[-3000:]}")


class Broker:
    """One node with its data in `folder`, which keeps its address and data from `stop` to `start`.

    `listeners` names further security protocols to listen with; `format_options` go to the storage tool.
    """

    jvm_options = ()

    def __init__(self, folder, port=None, listeners=(), properties=None, format_options=(), controller_port=None):
        self.folder = Path(folder)
        given = {"CONTROLLER": controller_port, **dict.fromkeys(listeners), "PLAINTEXT": port}
        self.ports = {name: number or free_port() for name, number in given.items()}
        self.address = self.address_for("PLAINTEXT")
        self.log = self.folder / "broker.log"
        self._config = self.folder / "server.properties"
        self._process = None
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = SINGLE_NODE | self._own_properties() | (properties or {})
        self._config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        _run(
            java("kafka.tools.StorageTool", "format", f"--cluster-id={CLUSTER_ID}", "-c", self._config, *format_options)
        )

    def _own_properties(self):
        return {
            "log.dirs": self.folder / "data",
            "controller.quorum.voters": f"1@{self.address_for('CONTROLLER')}",
            "listeners": ",".join(f"{name}://{self.address_for(name)}" for name in self.ports),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in self.ports
            ),
        }

    def address_for(self, listener):
        return f"{HOST}:{self.ports[listener]}"

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        self.launch()
        return self.started()

    def launch(self):
        with self.log.open("w") as log:
            command = java("kafka.Kafka", self._config, options=self.jvm_options)
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def started(self):
        deadline = time.monotonic() + START_TIMEOUT_S
        while "Kafka Server started" not in (text := self.log.read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise BrokerError(f"Kafka did not start:\n{text[-3000:]}")
            time.sleep(0.1)
        return self

    def stop(self):
        """Shut down in good order."""
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def restart(self):
        self.stop()
        self.start()

    def wait(self):
        return self._process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback. Its data goes when it stops.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if reason := missing_tool():
        sys.exit(reason)
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        sys.exit(f"Cannot listen on {HOST}:{port}: {os.strerror(error.errno)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Starting Apache Kafka {KAFKA_VERSION}; the first run fetches 45 MB of jars.", flush=True)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="femtowatch-kafka-") as folder,
        Broker(folder, port) as broker,
    ):
        print(f"Kafka is ready on {broker.address}, and logs to {broker.log}. Ctrl-C stops it.", flush=True)
        broker.wait()
        sys.exit(f"Kafka stopped by itself:\n{broker.log.read_text()[-3000:]}")


if __name__ == "__main__":
    main()
