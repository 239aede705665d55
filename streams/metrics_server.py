"""The read-only HTTP server. It has threads of its own, so it answers while agents are stuck."""

import base64
import gzip
import hmac
import ipaddress
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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
        path = self.path.partition("?")[0]
        try:
            if not self._is_host_allowed():
                self._send(HTTPStatus.FORBIDDEN, _TEXT, b"Use a local name, or see --metrics-allowed-hosts.\n")
            elif path not in PASSING and not self._has_password():
                asking = {"WWW-Authenticate": 'Basic realm="femtowatch", charset="UTF-8"'}
                advice = f"Give the password. The commands read it from {PASSWORD_VARIABLE}.\n"
                self._send(HTTPStatus.UNAUTHORIZED, _TEXT, advice.encode(), asking)
            elif path == "/metrics":
                self._send(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", self.server.metrics.exposition())
            elif path in PASSING:
                self._send_status(PASSING[path])
            elif self.server.pages and (reply := self.server.pages(self.server.metrics, self.path)):
                self._send(*reply)
            else:
                others = "/, /api/alarms, /api/cells, /api/history, " if self.server.pages else ""
                self.send_error(HTTPStatus.NOT_FOUND, explain=f"The paths are {others}/metrics, /health and /ready")
        except ConnectionError:
            pass  # the client gave up, which is no fault of ours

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

    def _send_status(self, passing: tuple[str, ...]) -> None:
        status = self.server.metrics.status()
        body = orjson.dumps({"status": status}, option=orjson.OPT_APPEND_NEWLINE)
        self._send(HTTPStatus.OK if status in passing else HTTPStatus.SERVICE_UNAVAILABLE, "application/json", body)

    def _send(self, code: HTTPStatus, content_type: str, body: bytes, headers: Mapping[str, str] = {}) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        for name, value in {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **headers}.items():
            self.send_header(name, value)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not news."""
