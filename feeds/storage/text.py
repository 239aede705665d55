"""Text in the encodings that Excel saves."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.topics.errors import InputError

UTF_8 = "utf-8"
# Among more, a few names are too little to choose by.
_LIKELY = (UTF_8, "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030")
# A table's digits say nothing of its encoding, and would outweigh the words that do.
_TELLING = re.compile(rb"\A[\0-\x7f]{1,64}|(?<![\x80-\xff])[@-\x7f]{0,8}+[\x80-\xff][@-\xff]*")
_MOST_WORDS = 200


def check_encoding(name: str | None) -> None:
    try:
        b"a".decode(name or UTF_8, "replace")
    except (LookupError, ValueError):
        raise InputError(f"unknown encoding {name!r}: write one like utf-8, cp1252, gbk or utf-16") from None


def encoding_of(data: bytes, given: str | None) -> str | None:
    """What `data` is written in; None for ASCII, which fits them all. UTF-8's byte order mark beats what is `given`."""
    if given and not data.startswith(codecs.BOM_UTF8):
        return given
    if data.isascii() and 0 not in data[:2]:
        return None
    import chardet

    words = dict.fromkeys(word[0] for word in islice(_TELLING.finditer(data), _MOST_WORDS))
    found = chardet.detect(b" ".join(words), include_encodings=_LIKELY, no_match_encoding=UTF_8, compat_names=False)
    return found["encoding"] or UTF_8


class Recoder:
    """Turns one file into UTF-8. Bytes that fit no character become U+FFFD, for which an id is refused."""

    def __init__(self, given: str | None) -> None:
        self._given = given
        self.encoding: str | None = None  # until some text is not ASCII

    def blocks(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        decoder = None
        for block in blocks:
            if not (decoder or block[-1:].isascii()):  # half a character would mislead
                block += next(blocks, b"")
            if not decoder and (encoding := encoding_of(block, self._given)):
                self.encoding = encoding
                decoder = codecs.getincrementaldecoder(encoding)("replace")
            try:
                yield decoder.decode(block).encode(errors="replace") if decoder else block
            except UnicodeError as error:
                raise Unreadable(f"not {self.encoding}: {error}") from None
