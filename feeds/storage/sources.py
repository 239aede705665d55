"""Paths to sources: the files of folders, the members of zip and tar archives, and the sheets of workbooks."""

import sys
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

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
# With the checksums and markers that come with a delivery.
_NOT_FEED_SUFFIXES = {".toml", ".html", ".md", ".png", ".md5", ".sha1", ".sha256", ".chk", ".ok", ".done", ".fin"}
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp", ".temp", ".writing", ".uploading", "~")
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_MARK = slice(257, 263)


def find(paths: Iterable[str | Path | Source], leave_out: Iterable[str | Path] = ()) -> list[Source]:
    """The sources that `paths` name, each once, in the order given and by name within a folder or archive."""
    sources = list[Source]()
    seen = {Path(path).resolve() for path in leave_out}
    spool = Spool()
    for given in paths:
        if isinstance(given, Source):
            sources.append(given)
        elif str(path := Path(given)) == STDIN:
            sources.append(Source("<stdin>", lambda: sys.stdin.buffer, live=True))
        elif not path.exists():
            raise InputError(f"{path}: no such file or folder")
        elif not (path.is_dir() or path.is_file()):
            sources.append(Source(str(path), partial(path.open, "rb"), live=True))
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
    return _unpacked(_whole(str(file), Window(partial(read_file_at, file), 0, file.stat().st_size)), spool)


def _whole(name: str, content: Window) -> Source:
    return Source(name, partial(content.part, 0, content.size), content.size)


def _unpacked(source: Source, spool: Spool, depth: int = 0) -> Iterator[Source]:
    """The members of an archive, which share its allowance of bytes; any other source as it is."""
    members = []
    faults = list[Unreadable]()
    try:
        if not is_archive(head := source.head(tarfile.BLOCKSIZE)):
            yield source
            return
        if depth == MAX_ARCHIVE_DEPTH:
            raise Unreadable(f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        content = source.open_stored()
        # Members are read in turns, and seeking in packed bytes would unpack them again each time.
        if not isinstance(content, Window) or content.part(0, len(GZIP)).read() == GZIP:
            content = spool.write(_up_to_damage(source, faults))
        for member in _zip_members(content, source, spool) if head.startswith(_ZIP_STARTS) else _tar_members(content):
            if may_be_feed(Path(member.name)):
                members.append(member)
    except NoRoom:
        raise
    except Unreadable as error:
        faults.append(error)
    except DAMAGE as error:
        faults.append(Damaged(f"cannot be read to its end: {error}"))
    total = sum(member.size + 1 for member in members)
    for member in sorted(members, key=lambda member: member.name):
        share = (member.size + 1) / total
        name = f"{source.name}/{member.name.removeprefix('./')}"
        allowed = share * source.allowed_bytes(source.size) + 1
        yield from _unpacked(Source(name, member.open_stored, int(share * source.size), allowed), spool, depth + 1)
    if faults or not members:
        yield _refused(source.name, faults[0] if faults else Unreadable("an archive with no feed file in it"))


def _up_to_damage(source: Source, faults: list[Unreadable]) -> Iterator[bytes]:
    try:
        yield from Stream(source).blocks()
    except Damaged as damage:
        faults.append(damage)


def _zip_members(content: Window, source: Source, spool: Spool) -> list[Source]:
    archive = zipfile.ZipFile(content)
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise Unreadable("a zip archive that is neither stored nor deflated")  # zipfile puts no bound on the others
    source.check_size(sum(member.file_size for member in members), source.size)
    if workbook.MARK in archive.namelist():
        content.seek(0)
        return [_whole(name, spool.write([text])) for name, text in workbook.sheets(content)]
    return [Source(member.filename, partial(archive.open, member), member.file_size) for member in members]


def _tar_members(content: Any) -> Iterator[Source]:
    """Only whole, regular files. Nothing is written under a member's name, and no link is followed."""
    with tarfile.open(fileobj=content, mode="r:", errors="replace") as archive:
        for member in archive:
            if member.issparse():
                raise Unreadable("a tar archive with a sparse file")
            if not 0 <= member.size <= content.size - member.offset_data:
                raise EOFError("the archive breaks off")
            if member.isreg():
                yield _whole(member.name, content.part(member.offset_data, member.size))
        # tarfile takes a missing or damaged header for the end.
        if content.part(archive.offset, tarfile.BLOCKSIZE).read() != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive breaks off")


def _refused(name: str, fault: Unreadable) -> Source:
    def refuse() -> None:
        raise fault

    return Source(name, refuse)
