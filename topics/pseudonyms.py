"""Phone ids become keyed 64-bit pseudonyms before anything can store them."""

import hashlib
import secrets

from femtowatch.topics.batch import ANONYMOUS
from femtowatch.topics.messages import MAX_ID_CHARS

# Public, so only for runs that store nothing.
UNSTORED_KEY = b"femtowatch"

_MAX_REMEMBERED = 30_000


def new_key() -> bytes:
    return secrets.token_bytes(32)


def key_fingerprint(key: bytes) -> str:
    """Tells keys apart, and may be stored."""
    return hashlib.blake2b(key, digest_size=8, person=b"fingerprint").hexdigest()


class Pseudonyms(dict[str | None, int]):
    """Keyed BLAKE2b of each id looked up. Recent ids are remembered, in memory only: a phone reports many times."""

    def __init__(self, key: bytes) -> None:
        self._keyed = hashlib.blake2b(key=hashlib.blake2b(key).digest(), digest_size=8)

    def __missing__(self, phone: str | None) -> int:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        if not phone:
            self[phone] = ANONYMOUS
            return ANONYMOUS
        if len(phone) > MAX_ID_CHARS:
            raise ValueError(f"a phone id is longer than {MAX_ID_CHARS} characters")
        digest = self._keyed.copy()
        digest.update(phone.encode())
        pseudonym = self[phone] = int.from_bytes(digest.digest()) or 1
        return pseudonym
