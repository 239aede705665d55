"""The HTTP server for /metrics, /health and /ready. It has threads of its own, so it answers while agents are stuck."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from threading import Thread

import orjson
from prometheus_client import MetricsHandler

from femtowatch.streams.metrics import Metrics
from femtowatch.topics.errors import InputError

# The statuses at which each path answers 200. A supervisor should not kill a worker for recovering.
PASSING = {"/health": ("running", "recovering"), "/ready": ("running",)}


@contextmanager
def serving(metrics: Metrics) -> Iterator[str]:
    """Serve until the block ends. Gives the server's URL, with the port that it really got."""
    host, port = metrics.settings.metrics_host, metrics.settings.metrics_port
    try:
        server = _Server(host, port, metrics)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {host}, port {port}: {error.strerror}; set --metrics-host or --metrics-port"
        ) from None
    with server:
        Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, metrics: Metrics) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.metrics = metrics
        super().__init__((host, port), _Handler)


class _Handler(MetricsHandler):
    server: _Server
    timeout = 30  # seconds; a client that goes quiet must not hold a thread

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        try:
            if path == "/metrics":
                self.registry = self.server.metrics.registry
                super().do_GET()
            elif path in PASSING:
                self._send_status(PASSING[path])
            else:
                self.send_error(HTTPStatus.NOT_FOUND, explain="The paths are /metrics, /health and /ready")
        except ConnectionError:
            pass  # the client gave up, which is no fault of ours

    def _send_status(self, passing: tuple[str, ...]) -> None:
        status = self.server.metrics.status()
        self.send_response(HTTPStatus.OK if status in passing else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(orjson.dumps({"status": status}, option=orjson.OPT_APPEND_NEWLINE))
