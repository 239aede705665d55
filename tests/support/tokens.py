"""An OAuth 2 token endpoint on loopback, whose signed tokens Apache Kafka's own validator accepts."""

import base64
import contextlib
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

import orjson

from tests.support.broker import HOST

AUDIENCE = "kafka"
SCOPE = "kafka.read kafka.write"


class Issuer:
    def __init__(self, folder):
        self._key = folder / "issuer.key"
        keys = folder / "jwks.json"
        _openssl("genrsa", "-out", self._key, "2048")
        modulus = bytes.fromhex(_openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().partition("=")[2])
        public = {"kty": "RSA", "kid": "1", "alg": "RS256", "use": "sig", "n": _encoded(modulus), "e": "AQAB"}
        keys.write_bytes(orjson.dumps({"keys": [public]}))
        self.keys_url = keys.as_uri()

    def token(self, user, life_s, audience=AUDIENCE):
        now = int(time.time())
        claims = {"sub": user, "aud": audience, "iat": now, "exp": now + life_s}
        signed = ".".join(_encoded(orjson.dumps(part)) for part in ({"alg": "RS256", "kid": "1"}, claims))
        return f"{signed}.{_encoded(_openssl('dgst', '-sha256', '-sign', self._key, data=signed.encode()))}"


class Endpoint(ThreadingHTTPServer):
    """`answer`, a status and a body, takes the place of every token."""

    def __init__(self, issuer, secret, life_s):
        super().__init__((HOST, 0), _Handler)
        self.issuer = issuer
        self.secret = secret
        self.life_s = life_s
        self.url = f"http://{HOST}:{self.server_port}/token"
        self.issued = []
        self.requests = 0
        self.answer = None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests += 1
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        status, body = self.server.answer or self._grant(form)
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def _grant(self, form):
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        user, secret = map(unquote_plus, login.split(":"))
        if secret != self.server.secret:
            return 401, b'{"error": "invalid_client"}'
        if form != {"grant_type": ["client_credentials"], "scope": [SCOPE]}:
            return 400, b'{"error": "invalid_scope"}'
        self.server.issued.append(token := self.server.issuer.token(user, self.server.life_s))
        return 200, orjson.dumps({"access_token": token, "token_type": "Bearer", "expires_in": self.server.life_s})

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(issuer, secret, life_s=3600):
    with Endpoint(issuer, secret, life_s) as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.02,), daemon=True).start()
        yield endpoint
        endpoint.shutdown()


def _openssl(*arguments, data=None):
    return subprocess.run(["openssl", *arguments], input=data, check=True, capture_output=True).stdout


def _encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
