"""The read-only HTTP server. It has threads of its own, so it answers while agents are stuck."""

import base64
import gzip
import hmac
import ipaddress
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, NamedTuple

import orjson

from femtowatch.streams.kafka.security import secret
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_settings import PASSWORD_VARIABLE, MetricsSettings
from femtowatch.topics.errors import InputError

# The statuses at which each path answers 200. A supervisor should not kill a worker for recovering.
PASSING = {"/health": ("running", "recovering"), "/ready": ("running",)}

_LOCAL_HOST = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|\[::1]")
_TEXT = "text/plain; charset=utf-8"


class Reply(NamedTuple):
    status: HTTPStatus
    content_type: str
    body: bytes
    headers: Mapping[str, str] = {}


# Answers a path and query other than /metrics, /health and /ready; None if it has no such path.
Pages = Callable[[Metrics, str], Reply | None]


@contextmanager
def serving(metrics: Metrics, pages: Pages | None = None) -> Iterator[str]:
    """Serve until the block ends. Gives the server's URL, with the port that it really got."""
    host = metrics.settings.metrics_host
    port = metrics.settings.metrics_port
    try:
        server = _Server(host, port, metrics, pages)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {host}, port {port}: {error.strerror}; set --metrics-host or --metrics-port"
        ) from None
    with server:
        Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield url_of(host, server.server_port)
        finally:
            server.shutdown()


def password(settings: MetricsSettings) -> bytes | None:
    text = secret(PASSWORD_VARIABLE, settings.metrics_password_file, "metrics_password_file")
    if settings.metrics_password_file and not text:
        raise InputError("the file named by metrics_password_file is empty")
    return text.encode(errors="surrogateescape") if text else None


def url_of(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, metrics: Metrics, pages: Pages | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.metrics = metrics
        self.pages = pages
        self.password = password(metrics.settings)
        self.hosts = {host.lower(), *metrics.settings.metrics_allowed_hosts.lower().replace(",", " ").split()}
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30  # seconds; a client that goes quiet must not hold a thread

    def do_GET(self) -> None:
        with suppress(ConnectionError):  # the client gave up, which is no fault of ours
            self._send(*self._reply(self.server.metrics, self.server.pages))

    def _reply(self, metrics: Metrics, pages: Pages | None) -> Reply:
        path = self.path.partition("?")[0]
        if not self._is_host_allowed():
            return Reply(HTTPStatus.FORBIDDEN, _TEXT, b"Use a local name, or see --metrics-allowed-hosts.\n")
        if path in PASSING:
            status = metrics.status()
            code = HTTPStatus.OK if status in PASSING[path] else HTTPStatus.SERVICE_UNAVAILABLE
            return Reply(code, "application/json", orjson.dumps({"status": status}) + b"\n")
        if not self._has_password():
            asking = {"WWW-Authenticate": 'Basic realm="femtowatch", charset="UTF-8"'}
            advice = f"Give the password. The commands read it from {PASSWORD_VARIABLE}.\n"
            return Reply(HTTPStatus.UNAUTHORIZED, _TEXT, advice.encode(), asking)
        if path == "/metrics":
            return Reply(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", metrics.exposition())
        if pages and (reply := pages(metrics, self.path)):
            return reply
        others = "/, /api/alarms, /api/cells, /api/history, " if pages else ""
        return Reply(HTTPStatus.NOT_FOUND, _TEXT, f"The paths are {others}/metrics, /health and /ready.\n".encode())

    def _is_host_allowed(self) -> bool:
        """A site can point its own name at this machine's loopback, and its pages could then read ours."""
        if not ipaddress.ip_address(self.server.socket.getsockname()[0]).is_loopback:
            return True
        host = re.sub(r"\.?(:\d*)?$", "", self.headers.get("Host", "localhost").lower())
        return host in self.server.hosts or bool(_LOCAL_HOST.fullmatch(host))

    def _has_password(self) -> bool:
        """By HTTP's Basic scheme, under any user name."""
        try:
            given = base64.b64decode(self.headers.get("Authorization", "").partition(" ")[2]).partition(b":")[2]
        except ValueError:
            given = b""
        return not self.server.password or hmac.compare_digest(given, self.server.password)

    def _send(self, code: HTTPStatus, content_type: str, body: bytes, more: Mapping[str, str]) -> None:
        headers = {"Content-Type": content_type, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        headers |= more
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            headers["Content-Encoding"] = "gzip"
        headers["Content-Length"] = str(len(body))
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not news."""
