"""Tokens for SASL OAUTHBEARER, from an OAuth 2 token endpoint or from a function of the user's.

aiokafka asks for a token with each new connection. A broker closes a connection whose token has
expired, and the client connects again.
"""

import asyncio
import base64
import functools
import http.client
import importlib
import logging
import math
import os
import pkgutil
import re
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from femtowatch.streams.kafka import security
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_S = 10
RETRY_S = 2.0
RENEW_AT = 0.5  # of a token's life, so that no connection starts with one that is nearly over
UNSTATED_LIFE_S = 10.0  # long enough for the connections of one start to share a token
MSK_IAM = "msk-iam"

_MAX_ANSWER_BYTES = 1 << 20
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TOKEN = re.compile(r"[!-~]+")
_EXTENSION = re.compile(r"[A-Za-z]+=[!-~]+")

Source = Callable[[], str | tuple[str, float]]  # a token, alone or with the Unix time at which it expires


class NoTokenError(KafkaConnectionError):
    """Clients retry it as they do any failure to connect. Its one argument is the cause."""


class _Answer(msgspec.Struct):
    access_token: str
    expires_in: Annotated[float, msgspec.Meta(gt=0)] = UNSTATED_LIFE_S


class Tokens(AbstractTokenProvider):
    """Shared by all connections of a process, on any thread."""

    def __init__(self, source: Source, extensions: dict[str, str]) -> None:
        self._source = source
        self._extensions = extensions
        self._lock = threading.Lock()
        self._token = ""
        self._failure = ""
        self._renew_at = self._expires_at = -math.inf

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _current(self) -> str:
        with self._lock:
            if time.time() >= self._renew_at:
                self._renew()
            if self._failure and time.time() >= self._expires_at:
                raise NoTokenError(self._failure)
            return self._token

    def _renew(self) -> None:
        try:
            self._token, self._expires_at = _checked(self._source)
        except NoTokenError as error:
            if self._token and not self._failure:
                log.error("cannot renew the token, and will keep trying: %s", error.args[0])
            self._failure = error.args[0]
            self._renew_at = time.time() + RETRY_S
        else:
            self._failure = ""
            self._renew_at = time.time() + RENEW_AT * (self._expires_at - time.time())


def tokens(settings: KafkaSettings) -> Tokens | None:
    """None unless the mechanism is OAUTHBEARER."""
    if settings.sasl_mechanism != "OAUTHBEARER":
        if settings.oauth_token_url or settings.oauth_provider:
            raise InputError("oauth_token_url and oauth_provider need sasl_mechanism OAUTHBEARER")
        return None
    if bool(settings.oauth_token_url) == bool(settings.oauth_provider):
        raise InputError("OAUTHBEARER needs one of oauth_token_url and oauth_provider")
    if not settings.uses_tls and not settings.allow_cleartext_password:
        raise InputError("OAUTHBEARER without TLS sends the token in the clear: set tls, or allow_cleartext_password")
    return _shared(settings, security.sasl_password(settings) if settings.oauth_token_url else None)


def msk_iam() -> tuple[str, float]:
    """A token for Amazon MSK, signed with the credentials that AWS's own library finds."""
    if not (region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")):
        raise NoTokenError(f"{MSK_IAM} needs the cluster's region in AWS_REGION")
    try:
        signer = importlib.import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")
    except ImportError:
        raise NoTokenError(f"{MSK_IAM} needs `pip install aws-msk-iam-sasl-signer-python`") from None
    token, expiry_ms = signer.generate_auth_token(region)
    return token, expiry_ms / 1000


@functools.cache
def _shared(settings: KafkaSettings, secret: str | None) -> Tokens:
    source = _endpoint(settings, secret) if secret else _provider(settings.oauth_provider or "")
    pairs = list(filter(None, map(str.strip, (settings.oauth_extensions or "").split(","))))
    if not all(map(_EXTENSION.fullmatch, pairs)):
        raise InputError("oauth_extensions must be name=value, with commas between several")
    return Tokens(source, dict(pair.split("=", 1) for pair in pairs))


def _provider(name: str) -> Source:
    try:
        return msk_iam if name == MSK_IAM else pkgutil.resolve_name(name)
    except (ValueError, ImportError, AttributeError) as error:
        raise InputError(f"oauth_provider must be {MSK_IAM}, or module:function on Python's path: {error}") from None


def _checked(source: Source) -> tuple[str, float]:
    try:
        given = source()
    except NoTokenError:
        raise
    except Exception as error:  # its text stays out of the message, since it may quote a secret
        raise NoTokenError(f"oauth_provider raised {type(error).__name__}") from None
    match (given, time.time() + UNSTATED_LIFE_S) if isinstance(given, str) else given:
        case (str(token), int(expiry) | float(expiry)) if _TOKEN.fullmatch(token):
            if expiry > 500 * time.time():
                raise NoTokenError("oauth_provider must give the token's expiry in Unix seconds, not milliseconds")
            return token, expiry
    raise NoTokenError("what came is neither a token, nor a token and its expiry")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the client's secret to another address."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _endpoint(settings: KafkaSettings, secret: str) -> Source:
    """The client credentials grant (RFC 6749, section 4.4)."""
    url = settings.oauth_token_url or ""
    is_local = _host_of(url) in _LOOPBACK
    if not (url.startswith("https:") or is_local or settings.allow_cleartext_password):
        raise InputError("an http oauth_token_url gets the secret in the clear: use https, or allow_cleartext_password")
    opener = urllib.request.build_opener(
        _NoRedirects,
        urllib.request.ProxyHandler({} if is_local else None),
        urllib.request.HTTPSHandler(context=security.trusting(settings.oauth_ca_file, "oauth_ca_file")),
    )
    login = base64.b64encode(f"{quote_plus(settings.sasl_username or '')}:{quote_plus(secret)}".encode()).decode()
    form = {"grant_type": "client_credentials"} | ({"scope": settings.oauth_scope} if settings.oauth_scope else {})
    headers = {"Authorization": f"Basic {login}", "Accept": "application/json"}
    return functools.partial(_ask, opener, urllib.request.Request(url, urlencode(form).encode(), headers))


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return parts.hostname
    except ValueError:
        pass
    raise InputError("oauth_token_url must be an https address, with no user in it")


def _ask(opener: urllib.request.OpenerDirector, request: urllib.request.Request) -> tuple[str, float]:
    asked_at = time.time()
    try:
        with opener.open(request, timeout=TIMEOUT_S) as response:
            answer = msgspec.json.decode(response.read(_MAX_ANSWER_BYTES), type=_Answer, strict=False)
    except urllib.error.HTTPError as error:
        hint = "; check sasl_username, its secret and oauth_scope" if error.code in (400, 401, 403) else ""
        raise NoTokenError(f"the token endpoint answered {error.code}{hint}") from None
    except (OSError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else type(error).__name__
        raise NoTokenError(f"no answer from the token endpoint ({cause})") from None
    except msgspec.DecodeError:
        raise NoTokenError("the token endpoint's answer is not JSON with an access_token") from None
    return answer.access_token, asked_at + answer.expires_in
