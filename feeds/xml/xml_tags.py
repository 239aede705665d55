"""Finds the start tags of an XML stream, as arrays.

Expat checks that the XML is well formed, with no callback into Python, and the kernels here find the tags. Most of a
file is small elements of the plainest syntax. A kernel checks those itself, and expat sees a blank in place of each.
Names are compared in any letter case, and without a prefix that ends in a dot.
"""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
from numpy.typing import NDArray

from femtowatch.feeds.storage.byte_streams import Damaged, Unreadable
from femtowatch.feeds.tables import fields
from femtowatch.feeds.tables.fields import Column
from femtowatch.processors.kernels.compiler import as_int64, entry, kernel

MAX_DEPTH = 32
MAX_OBJECT_BYTES = 16 << 20

# The columns of `Tags.found`. A tag's attributes begin where its name ends, and its text where they end.
# The last is one past its whole element if that needs no further check, and otherwise 0.
_NAME, _LINE, _BEGIN, _ATTRIBUTES, _TEXT, _END, _PLAIN_END = range(7)
_OPEN, _CLOSE, _SLASH, _BANG, _QUERY, _DASH, _DOT, _EQUALS = b"<>/!?-.="
_BRACKET, _END_BRACKET, _QUOTE, _APOSTROPHE, _BLANK, _NEWLINE = b"[]\"' \n"
_CDATA = len("<![CDATA[")
_LOWER_CASE = 0x20
_SCRATCH = np.zeros(16, np.int64)
# Each kind of byte includes those after it.
_TEXT_BYTE, _NAME_BYTE, _LETTER = map(as_int64, range(1, 4))
_PATTERNS = (rb'(?![<>&"])[\t\n\r -~]', rb"[\w.-]", rb"[A-Za-z]")
_KINDS = np.array(
    [sum(bool(re.match(pattern, bytes([byte]))) for pattern in _PATTERNS) for byte in range(256)], np.uint8
)


class Tags(NamedTuple):
    """Start tags in the order of the file."""

    text: NDArray[np.uint8]
    found: NDArray[np.int32]

    @property
    def name(self) -> NDArray[np.int32]:
        """The place of each among the names asked for, or -1."""
        return self.found[:, _NAME]

    @property
    def line(self) -> NDArray[np.int32]:
        return self.found[:, _LINE]

    def take(self, rows: slice | NDArray) -> "Tags":
        return Tags(self.text, self.found[rows])

    def texts(self) -> bytes:
        """What follows each tag up to the next, and a zero byte, which XML cannot hold."""
        data = _joined(self.text, self.found[:, _TEXT], self.found[:, _END], 0).tobytes()
        return html.unescape(data.decode("latin-1")).encode() if b"&" in data else data

    def attributes(self, codes: NDArray[np.int64]) -> list[Column]:
        """For each of the `name_codes`, that attribute's values; empty where a tag has none."""
        spans = np.zeros((len(codes), len(self.found), 2), np.int32)
        _find_attributes(self.text, self.found, codes, spans)
        columns = [fields.column_at(self.text, span, len(self.found)) for span in spans]
        return [Column(list(map(html.unescape, c.texts)), c.rows) if "&" in "".join(c.texts) else c for c in columns]


def name_codes(names: Sequence[str]) -> NDArray[np.int64]:
    return np.array([_code(np.frombuffer(bytearray(name.encode()), np.uint8), 0, len(name)) for name in names])


def read(blocks: Iterable[bytes], codes: NDArray[np.int64], whole: int) -> Iterator[Tags]:
    """An element with one of the first `whole` names comes in one piece, or not at all if the file breaks off."""
    # All that is read is ASCII, and expat does not know the Chinese encodings that some files declare.
    checker = expat.ParserCreate("iso-8859-1")

    def refuse_dtd(name: str, system_id: str | None, public_id: str | None, has_subset: bool) -> None:
        if system_id or has_subset:
            raise Unreadable("XML entities and DTDs are refused", checker.CurrentLineNumber)

    checker.StartDoctypeDeclHandler = refuse_dtd
    unread = bytearray()
    passed = 0
    depth = 0
    line = 1
    for block in chain(blocks, [b""]):
        unread = unread + block
        text = np.frombuffer(unread, np.uint8)
        written = np.frombuffer(bytearray(unread), np.uint8)
        found = np.empty((len(unread) // len("<>") + 1, _PLAIN_END + 1), np.int32)
        damage = None
        count, size, *after, deepest = _scan(text, codes, whole, depth, line, found, _SCRATCH.copy())
        plain = found[:count][found[:count, _PLAIN_END] > 0]
        begins = np.append(0, plain[:, _PLAIN_END])
        ends = np.append(plain[:, _BEGIN], size if block else len(text))
        checked = _joined(written, begins, ends, _BLANK)[:-1]
        try:
            checker.Parse(checked.data, not block)
        except expat.ExpatError as error:
            at = max(0, checker.ErrorByteIndex - passed)
            at += int((begins[1:] - ends[:-1] - 1)[np.cumsum(ends - begins + 1)[:-1] <= at].sum())  # what was left out
            damage = Damaged(f"broken XML: {expat.ErrorString(error.code)}", line + unread.count(b"\n", 0, at))
            count, size, *after, deepest = _scan(text[:at], codes, whole, depth, line, found, _SCRATCH.copy())
        depth, line = after
        if deepest > MAX_DEPTH:
            raise Unreadable(f"XML nested more than {MAX_DEPTH} deep", line)
        if count:
            yield Tags(text, found[:count])
        if damage:
            raise damage
        unread = unread[size:]
        passed = passed + len(checked)
        if len(unread) > MAX_OBJECT_BYTES:
            raise Damaged(f"an object of more than {MAX_OBJECT_BYTES >> 20} MB", line)


@entry(_nrt=False)
def _scan(
    text: np.ndarray,
    codes: np.ndarray,
    whole: int,
    depth: int,
    line: int,
    found: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Fills `found`, and blanks comments and the like in `text`.

    Returns how many tags and bytes are done, the depth and line after them, and the greatest depth.
    """
    done = (0, 0, depth, line)
    at = count = deepest = unit_depth = 0
    has_text = False
    while at < len(text):
        while at < len(text) - 1 and text[np.uint64(at)] != _OPEN:
            line += text[np.uint64(at)] == _NEWLINE
            at += 1
        end = _end_of_markup(text, at)
        if end < 0:
            break
        if text[at + 1] == _BANG or text[at + 1] == _QUERY:
            _blank(text, at, end)
            continue
        if has_text:
            found[count - 1, _END] = at
        has_text = False
        if text[at + 1] == _SLASH:
            depth -= 1
        else:
            name_end = at + 1
            while text[name_end] > _BLANK and text[name_end] != _SLASH and text[name_end] != _CLOSE:
                name_end += 1
            name = _place(codes, _code(text, at + 1, name_end))
            found[count, _NAME] = name
            found[count, _LINE] = line
            found[count, _ATTRIBUTES] = name_end
            found[count, _TEXT] = found[count, _END] = end
            found[count, _BEGIN] = at
            found[count, _PLAIN_END] = 0
            count += 1
            has_text = text[end - 2] != _SLASH
            if has_text:
                depth += 1
                deepest = max(deepest, depth)
                if not unit_depth and 0 <= name < whole:
                    unit_depth = depth
                    found[count - 1, _PLAIN_END] = _end_of_plain_element(text, at, scratch) if depth > 1 else 0
        while at < end:
            line += text[np.uint64(at)] == _NEWLINE
            at += 1
        if depth < unit_depth or not unit_depth:
            unit_depth = 0
            done = (count, at, depth, line)
    return done[0], done[1], done[2], done[3], deepest


@kernel(_nrt=False)
def _end_of_plain_element(text: np.ndarray, at: int, scratch: np.ndarray) -> int:
    """One past the element at `at`, if it is surely well formed; otherwise 0.

    It has attributes in double quotes, and children with neither attributes nor children. `scratch` is any room.
    """
    name = at + 1
    attributes = 0
    at = name_end = _past(text, name, _NAME_BYTE)
    if not _is(text, name, _LETTER):
        return 0
    while _at(text, at) == _BLANK and _is(text, at + 1, _LETTER) and attributes < len(scratch):
        equals = _past(text, at + 1, _NAME_BYTE)
        scratch[attributes] = _code(text, at + 1, equals)
        if _place(scratch, scratch[attributes]) < attributes:  # the same attribute twice
            return 0
        at = _past(text, equals + 2, _TEXT_BYTE) + 1
        attributes = attributes + 1
        if _at(text, equals) != _EQUALS or _at(text, equals + 1) != _QUOTE or _at(text, at - 1) != _QUOTE:
            return 0
    while at and _at(text, at) == _CLOSE:
        at = _past(text, at + 1, _TEXT_BYTE)
        if _at(text, at) != _OPEN or not _is(text, at + 1, _LETTER):
            end = _end_tag(text, at, name, name_end)
            return end + 1 if end else 0
        child_end = _past(text, at + 1, _NAME_BYTE)
        if _at(text, child_end) != _CLOSE:
            return 0
        at = _end_tag(text, _past(text, child_end + 1, _TEXT_BYTE), at + 1, child_end)
    return 0


@kernel(_nrt=False)
def _end_tag(text: np.ndarray, at: int, name: int, name_end: int) -> int:
    """The place of the `>` of an end tag at `at` that has this name; 0 if there is none."""
    for step in range(name_end - name):
        if _at(text, at + 2 + step) != text[name + step]:
            return 0
    end = at + 2 + name_end - name
    return end if _at(text, at) == _OPEN and _at(text, at + 1) == _SLASH and _at(text, end) == _CLOSE else 0


@kernel(_nrt=False, forceinline=True)
def _at(text: np.ndarray, at: int) -> int:
    return as_int64(text[np.uint64(at)]) if at < len(text) else 0


@kernel(_nrt=False, forceinline=True)
def _is(text: np.ndarray, at: int, kind: int) -> bool:
    return _KINDS[np.uint64(_at(text, at))] >= kind


@kernel(_nrt=False, forceinline=True)
def _past(text: np.ndarray, at: int, kind: int) -> int:
    while _is(text, at, kind):
        at += 1
    return at


@kernel(_nrt=False)
def _end_of_markup(text: np.ndarray, begin: int) -> int:
    """One past the `>` that ends the tag, comment, instruction or CDATA section at `begin`; -1 if it is yet to come."""
    if begin + 2 >= len(text):
        return -1
    second = text[begin + 1]
    third = text[begin + 2]
    if second == _QUERY or (second == _BANG and third in (_DASH, _BRACKET)):
        mark = _QUERY if second == _QUERY else _DASH if third == _DASH else _END_BRACKET
        for at in range(begin + (3 if second == _QUERY else 6), len(text)):
            if text[at] == _CLOSE and text[at - 1] == mark and (second == _QUERY or text[at - 2] == mark):
                return at + 1
        return -1
    at = begin
    while at < len(text) and _at(text, at) != _CLOSE:
        at = (_end_of_quote(text, at) if _at(text, at) in (_QUOTE, _APOSTROPHE) else at) + 1
    return at + 1 if at < len(text) else -1


@kernel(_nrt=False)
def _end_of_quote(text: np.ndarray, begin: int) -> int:
    at = begin + 1
    while at < len(text) and _at(text, at) != text[begin]:
        at += 1
    return at


@kernel(_nrt=False)
def _blank(text: np.ndarray, begin: int, end: int) -> None:
    """Line ends stay, and so does the text of a CDATA section."""
    is_cdata = text[begin + 2] == _BRACKET
    for at in range(begin, end):
        if text[at] != _NEWLINE and not (is_cdata and begin + _CDATA <= at < end - 3 and text[at] != _OPEN):
            text[at] = _BLANK


@entry(_nrt=False)
def _code(text: np.ndarray, begin: int, end: int) -> int:
    """A hash of a name."""
    code = 0
    for at in range(begin, end):
        if text[at] > _BLANK:
            code = 0 if text[at] == _DOT else (code * 131 + as_int64(text[at] | _LOWER_CASE)) & (1 << 55) - 1
    return code


@kernel(_nrt=False)
def _place(codes: np.ndarray, code: int) -> int:
    for place in range(len(codes)):
        if codes[place] == code:
            return place
    return -1


@entry(_nrt=False)
def _find_attributes(text: np.ndarray, found: np.ndarray, codes: np.ndarray, spans: np.ndarray) -> None:
    for tag in range(len(found)):
        at = name_begin = name_end = as_int64(found[tag, _ATTRIBUTES])
        while at < found[tag, _TEXT]:
            if text[at] == _EQUALS:
                name_end = at
            elif text[at] == _QUOTE or text[at] == _APOSTROPHE:
                end = _end_of_quote(text, at)
                place = _place(codes, _code(text, name_begin, name_end))
                if place >= 0:
                    spans[place, tag, 0] = at + 1
                    spans[place, tag, 1] = end
                at = end
                name_begin = end + 1
            at += 1


def _joined(text: NDArray[np.uint8], begins: NDArray, ends: NDArray, mark: int) -> NDArray[np.uint8]:
    """Stretches of the text, each followed by the byte `mark`."""
    joined = np.full(int((ends - begins + 1).sum()), mark, np.uint8)
    _join(text, begins.astype(np.uint64), ends.astype(np.uint64), joined)
    return joined


@entry(_nrt=False)
def _join(text: np.ndarray, begins: np.ndarray, ends: np.ndarray, joined: np.ndarray) -> None:
    size = 0
    for stretch in range(len(begins)):
        source = text[begins[stretch] : ends[stretch]]
        target = joined[size:]
        for at in range(len(source)):
            target[at] = source[at]
        size += len(source) + 1
