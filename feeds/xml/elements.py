"""Streams the elements of a large XML file through lxml, in runs, and keeps none."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from femtowatch.feeds.storage.byte_streams import Damaged, Unreadable

MAX_DEPTH = 32
MAX_OBJECT_BYTES = 16 << 20
_MAX_PROLOGUE_BYTES = 64 << 10

Run = tuple[Any, list[Any]]  # an element, and some of its children that follow each other and have one name


@lru_cache(1 << 10)
def plain(name: Any) -> str:
    """In lower case, and without a namespace or `MR.`."""
    return str(name).rpartition("}")[2].lower().removeprefix("mr.")


def spellings(elements: list[Any]) -> list[str]:
    """The names of their attributes, as written."""
    return sorted(set().union(*(element.keys() for element in elements)))


def attribute(elements: list[Any], written: list[str], *names: str) -> list[str]:
    """Each element's value under any of the `written` spellings of those names. Empty where it has none."""
    column = [""] * len(elements)
    for key in (key for name in names for key in written if plain(key) == plain(name)):
        column = [value or element.get(key, "") for value, element in zip(column, elements, strict=True)]
    return column


def read(blocks: Iterable[bytes], root_name: str, whole: tuple[str, ...]) -> Iterator[Run]:
    """The elements with a name in `whole`. One that the file breaks off in is left out. The `blocks` are UTF-8."""
    from lxml import etree

    # Only the start of the root is told, because an event for every element would double the time.
    parser = etree.XMLPullParser(
        ["start"],
        tag=[f"{{*}}{name}" for name in (root_name, root_name.lower())],
        encoding="utf-8",
        resolve_entities=False,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
    )
    root = None
    unused_bytes = 0
    for block in chain(filter(None, blocks), [b""]):
        damage = None
        try:
            parser.feed(block) if block else parser.close()
        except etree.XMLSyntaxError as error:
            damage = Damaged(f"broken XML: {error.msg.rpartition(', line')[0] or error.msg}", error.lineno or 0)
        for _, element in parser.read_events():
            root = _checked_root(element.getroottree())
        unused_bytes += len(block)
        if root is not None:
            for run in _taken(root, whole, is_open=bool(block or damage), depth=0):
                unused_bytes = 0
                yield run
        elif not block or damage or unused_bytes > _MAX_PROLOGUE_BYTES:
            raise damage or Unreadable(f"XML, but not MRO: its root is not {root_name}")
        if damage:
            raise damage
        if unused_bytes > MAX_OBJECT_BYTES:
            raise Damaged(f"an object of more than {MAX_OBJECT_BYTES >> 20} MB")


def _checked_root(tree: Any) -> Any:
    subset = tree.docinfo.internalDTD
    if tree.docinfo.system_url or (subset is not None and (subset.entities() or subset.elements())):
        raise Unreadable("XML entities and DTDs are refused")
    return tree.getroot()


def _taken(parent: Any, whole: tuple[str, ...], is_open: bool, depth: int) -> Iterator[Run]:
    """Takes from the tree what the parser has finished. If the parent `is_open`, its last child may be too."""
    if depth > MAX_DEPTH:
        raise Unreadable(f"XML nested more than {MAX_DEPTH} deep", parent.sourceline)
    children = list(parent)
    last = children.pop() if is_open and children else None
    for name, run in groupby(children, attrgetter("tag")):
        if plain(name) in whole:
            yield parent, list(run)
        else:
            for child in run:
                yield from _taken(child, whole, False, depth + 1)
    count = len(children)
    children.clear()  # lxml frees an element at once only if Python does not hold it
    del parent[:count]
    if last is not None and plain(last.tag) not in whole:
        yield from _taken(last, whole, True, depth + 1)
