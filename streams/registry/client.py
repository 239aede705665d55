"""Reads schemas over Confluent's REST protocol, with TLS and a login."""

import base64
import ssl
from urllib.parse import quote, urlsplit
from uuid import UUID

import aiohttp
import msgspec

from femtowatch.feeds.registry.schemas import Schema, Undecodable
from femtowatch.streams.kafka import security
from femtowatch.streams.registry.settings import PASSWORD_VARIABLE, TOKEN_VARIABLE, RegistrySettings
from femtowatch.streams.settings import KafkaSettings
from femtowatch.topics.errors import InputError

TIMEOUT_S = 10.0
MAX_ANSWER_BYTES = 8 << 20
MAX_REFERENCES = 200
# The protocol's codes for no such subject, version and schema. Any other 404 is from a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_ADVICE = {401: "check the login", 403: "check the user's permissions", 404: "check the path in schema_registry_url"}


class Unavailable(Exception):
    """The registry gave no answer about the schema, so asking again may help."""


class NotFound(Undecodable):
    pass


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct):
    """A schema, or an error."""

    schema: str = ""
    kind: str | None = msgspec.field(name="schemaType", default=None)
    references: list[_Reference] | None = None
    error_code: int | None = None


class Client:
    def __init__(self, settings: RegistrySettings, allow_cleartext_password: bool = False) -> None:
        """Raises InputError for settings that cannot work."""
        self.url = _checked_url(settings.schema_registry_url or "")
        self._settings = settings
        cloud = {
            "target-sr-cluster": settings.schema_registry_logical_cluster,
            "Confluent-Identity-Pool-Id": settings.schema_registry_identity_pool_id,
        }
        self._cloud = {name: value for name, value in cloud.items() if value}
        self._tls = _tls_context(settings, self.url)
        if self._login() and not self._tls and not allow_cleartext_password:
            raise InputError(
                "a login to an http:// registry sends the secret in the clear: use https://, "
                "or set allow_cleartext_password"
            )

    async def schema(self, number: int | UUID) -> Schema:
        """Raises Unavailable, or Undecodable if the registry has no such schema."""
        if isinstance(number, int) and number < 0:  # a registry would call that a bad request, not an unknown schema
            raise Undecodable("no schema has a negative id")
        path = f"schemas/{'guids' if isinstance(number, UUID) else 'ids'}/{number}"
        try:
            headers = self._login() | self._cloud
            async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(TIMEOUT_S)) as http:
                answer = await self._get(http, path, "the registry has no such schema")
                references: dict[str, str] = {}
                await self._follow(http, answer, references)
        except (aiohttp.ClientError, OSError, InputError) as error:
            raise Unavailable(str(error) or f"no answer in {TIMEOUT_S:.0f} s") from None
        return Schema(answer.kind or "AVRO", answer.schema, references)

    async def _follow(self, http: aiohttp.ClientSession, answer: _Answer, texts: dict[str, str]) -> None:
        """Adds what the schema refers to, each after its own references."""
        for reference in answer.references or ():
            if reference.name in texts:
                continue
            texts[reference.name] = ""  # so that a circle of references ends
            if len(texts) > MAX_REFERENCES:
                raise Undecodable(f"it refers to more than {MAX_REFERENCES} others")
            path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
            other = await self._get(http, path, f"the registry lacks {reference.subject}, to which it refers")
            await self._follow(http, other, texts)
            del texts[reference.name]
            texts[reference.name] = other.schema

    async def _get(self, http: aiohttp.ClientSession, path: str, if_missing: str) -> _Answer:
        body = bytearray()
        async with http.get(f"{self.url}/{path}", ssl=self._tls or True, allow_redirects=False) as response:
            async for block in response.content.iter_any():
                body += block
                if len(body) > MAX_ANSWER_BYTES:
                    raise Unavailable(f"its answer is larger than {MAX_ANSWER_BYTES:,} bytes")
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (ValueError, RecursionError):
            answer = _Answer()
        if (status := response.status) == 200 and answer.schema:
            return answer
        if status == 404 and answer.error_code in _NOT_FOUND:
            raise NotFound(if_missing)
        raise Unavailable(f"HTTP status {status} and no schema; {_ADVICE.get(status, 'see its log')}")

    def _login(self) -> dict[str, str]:
        """Read for each look-up, so that a secret's file may be renewed."""
        settings = self._settings
        user = settings.schema_registry_username
        token = security.secret(TOKEN_VARIABLE, settings.schema_registry_token_file, "schema_registry_token_file")
        file = settings.schema_registry_password_file
        password = security.secret(PASSWORD_VARIABLE, file, "schema_registry_password_file")
        if token or settings.schema_registry_token_file:
            if user or password or not (token and token.isprintable()):
                raise InputError("give the registry either a token, on one line, or a user with a password")
            return {"Authorization": f"Bearer {token}"}
        if not (user or password or file):
            return {}
        if not (user and password):
            raise InputError(
                "the registry's login needs schema_registry_username, "
                f"and a password in {PASSWORD_VARIABLE} or schema_registry_password_file"
            )
        return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def _checked_url(url: str) -> str:
    """The URL stays out of the messages: it may hold a password."""
    if "@" in url:
        raise InputError(f"schema_registry_url may hold no login: use schema_registry_username and {PASSWORD_VARIABLE}")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not set("?#,") & set(url):
            return parts.geturl().rstrip("/")
    except ValueError:
        pass
    raise InputError("schema_registry_url must be one URL, like https://registry:8081")


def _tls_context(settings: RegistrySettings, url: str) -> ssl.SSLContext | None:
    """By the rules for Kafka's files of the same names."""
    tls = KafkaSettings(
        tls=url.startswith("https:"),
        tls_ca_file=settings.schema_registry_tls_ca_file,
        tls_cert_file=settings.schema_registry_tls_cert_file,
        tls_key_file=settings.schema_registry_tls_key_file,
    )
    if tls.uses_tls and not tls.tls:
        raise InputError("the registry's TLS files need an https:// schema_registry_url")
    try:
        return security.tls_context(tls)
    except InputError as error:
        raise InputError(f"for the schema registry, {error}") from None
