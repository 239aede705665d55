"""Paths to sources: the files of folders, the members of zip and tar archives, and the sheets of workbooks."""

import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from femtowatch.feeds.storage import workbook
from femtowatch.feeds.storage.byte_streams import (
    DAMAGE,
    GZIP,
    INVENTORY_NAME,
    Damaged,
    Source,
    Stream,
    Unreadable,
    Window,
    read_file_at,
)
from femtowatch.feeds.storage.spool import NoRoom, Spool
from femtowatch.topics.errors import InputError

STDIN = "-"
MAX_ARCHIVE_DEPTH = 2
# What `simulate` and a run's own output leave beside the reports.
_NOT_FEEDS = {INVENTORY_NAME, "truth.json", "alarms.jsonl", "estimates.jsonl", "thumbs.db", "desktop.ini"}
_NOT_FEED_SUFFIXES = {".toml", ".html", ".md", ".png"}
# Checksums and markers that come with a delivery.
_NOT_FEED_SUFFIXES |= {".md5", ".sha1", ".sha256", ".chk", ".ok", ".done", ".fin"}
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp", ".temp", ".writing", ".uploading", "~")
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_MARK = slice(257, 263)
_COPY_BYTES = 1 << 20


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


def find(paths: Iterable[str | Path | Source], leave_out: Iterable[str | Path] = ()) -> list[Source]:
    """The sources that `paths` name, each once, in the order given and by name within a folder or archive."""
    sources = list[Source]()
    seen = {Path(path).resolve() for path in leave_out}
    spool = Spool()
    for path in (given if isinstance(given, Source) else Path(given) for given in paths):
        if isinstance(path, Source):
            sources.append(path)
        elif str(path) == STDIN:
            sources.append(Source("<stdin>", lambda: sys.stdin.buffer, live=True))
        elif not path.exists():
            raise InputError(f"{path}: no such file or folder")
        elif not (path.is_dir() or path.is_file()):
            sources.append(Source(str(path), partial(cast(Any, path.open), "rb"), live=True))
        else:
            for file in _files_in(path) if path.is_dir() else [path]:
                if (real := file.resolve()) not in seen:
                    seen.add(real)
                    sources += sources_of(file, spool)
    return sources


def may_be_feed(path: Path) -> bool:
    """`path` is relative to the folder or archive that holds it."""
    hidden = any(part.startswith((".", "__MACOSX", "~$")) and part != ".." for part in path.parts)
    return not hidden and path.name.lower() not in _NOT_FEEDS and path.suffix.lower() not in _NOT_FEED_SUFFIXES


def is_unfinished(name: str) -> bool:
    return name.lower().endswith(_UNFINISHED)


def is_archive(head: bytes) -> bool:
    return head.startswith(_ZIP_STARTS) or head[_TAR_MARK] in (b"ustar\0", b"ustar ")


def _files_in(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and may_be_feed(file.relative_to(folder))]
    if not files:
        raise InputError(f"{folder}: no feed files in this folder")
    return files


def sources_of(file: Path, spool: Spool) -> Iterable[Source]:
    if is_unfinished(file.name):
        return [_refused(str(file), Unreadable("its name says that it is still being written"))]
    size = file.stat().st_size
    return _unpacked(Source(str(file), partial(cast(Any, Window), partial(read_file_at, file), 0, size), size), spool)


def _unpacked(source: Source, spool: Spool, depth: int = 0) -> Iterator[Source]:
    """The members of an archive, which share its allowance of bytes; any other source as it is."""
    members: list[_Member] = []
    fault: Unreadable | None = None
    try:
        if not is_archive(head := Stream(source).block(tarfile.BLOCKSIZE)):
            yield source
            return
        if depth == MAX_ARCHIVE_DEPTH:
            raise Unreadable(f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        content, fault = _seekable(source, spool)
        for member in _zip_members(content, source, spool) if head.startswith(_ZIP_STARTS) else _tar_members(content):
            if may_be_feed(Path(member.name)):
                members.append(member)
    except NoRoom:
        raise
    except Unreadable as error:
        fault = fault or error
    except DAMAGE as error:
        fault = fault or Damaged(f"cannot be read to its end: {error}")
    total = sum(member.size + 1 for member in members)
    for member in sorted(members, key=lambda member: member.name):
        share = (member.size + 1) / total
        name = f"{source.name}/{member.name.removeprefix('./')}"
        allowed = share * source.allowed_bytes(source.size) + 1
        yield from _unpacked(Source(name, member.open, int(share * source.size), allowed), spool, depth + 1)
    if fault or not members:
        yield _refused(source.name, fault or Unreadable("an archive with no feed file in it"))


def _seekable(source: Source, spool: Spool) -> tuple[Window, Damaged | None]:
    """Members are read in turns, and seeking in packed bytes would unpack them again each time."""
    stored: Any = source.open_stored()
    if isinstance(stored, Window) and stored.part(0, len(GZIP)).read() != GZIP:
        return stored, None
    stream = Stream(source)
    offset = spool.size
    fault = None
    try:
        while block := stream.block(_COPY_BYTES):
            spool.append(block)
    except Damaged as damage:
        fault = damage
    return Window(spool.read_at, offset, spool.size - offset), fault


def _zip_members(content: Window, source: Source, spool: Spool) -> list[_Member]:
    archive = zipfile.ZipFile(content)
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise Unreadable("a zip archive that is neither stored nor deflated")  # zipfile puts no bound on the others
    source.check_size(sum(member.file_size for member in members), source.size)
    if workbook.MARK in archive.namelist():
        places = {name: spool.append(text) for name, text in workbook.sheets(content.part(0, content.size))}
        return [_Member(name, place[1], partial(Window, spool.read_at, *place)) for name, place in places.items()]
    return [_Member(member.filename, member.file_size, partial(archive.open, member)) for member in members]


def _tar_members(content: Window) -> Iterator[_Member]:
    """Only whole, regular files. Nothing is written under a member's name, and no link is followed."""
    with tarfile.open(fileobj=cast(BinaryIO, content), mode="r:", errors="replace") as archive:
        for member in archive:
            if member.issparse():
                raise Unreadable("a tar archive with a sparse file")
            if not 0 <= member.size <= content.size - member.offset_data:
                raise EOFError("the archive breaks off")
            if member.isreg():
                yield _Member(member.name, member.size, partial(content.part, member.offset_data, member.size))
        # tarfile takes a missing or damaged header for the end.
        if content.part(archive.offset, tarfile.BLOCKSIZE).read() != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive breaks off")


def _refused(name: str, fault: Unreadable) -> Source:
    def refuse() -> BinaryIO:
        raise type(fault)(str(fault))

    return Source(name, refuse)
