"""The file that says which bytes of which files make up a store. See docs/format.md."""

import hashlib
import json
import secrets
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from .. import _core
from .._util.checks import Metric
from ..ids import IdKind

MANIFEST = "manifest.json"
VERSION = 2

# Only the names that we write or once wrote, since those that are no longer used get deleted.
DATA_FILE = (
    r"^((rows|head|norms|plane|sketch-(head|rest|scales)|removals|keys|text|table)"
    r"\.[0-9a-f]{16}\.bin|(adapter|sketch|plan)\.[0-9a-f]{16}\.safetensors)\Z"
)
_LONGEST_HISTORY = 64
_LARGEST_MANIFEST = 2**24

Token = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
Width = Annotated[int, Meta(ge=0, le=_core.MAX_WIDTH)]
RowCount = Annotated[int, Meta(ge=0, le=_core.MAX_ROWS)]
Count = Annotated[int, Meta(ge=0, le=2**53)]


def damaged(file: Path, fault: str) -> ValueError:
    return ValueError(f"{file} is damaged: {fault}; restore the store from a copy, or rebuild it")


def new_token() -> str:
    return secrets.token_hex(8)


class Entry(msgspec.Struct, frozen=True):
    """The committed part of a file. A killed writer may have left more bytes after it."""

    name: Annotated[str, Meta(pattern=DATA_FILE)]
    bytes: Count
    crc32: Annotated[int, Meta(ge=0, lt=2**32)]

    @classmethod
    def new(cls, role: str) -> "Entry":
        kind = role.partition(":")[0]
        suffix = "safetensors" if kind in ("adapter", "sketch", "plan") else "bin"
        return cls(f"{kind}.{new_token()}.{suffix}", 0, 0)


class _Heading(msgspec.Struct, frozen=True):
    """What every version starts with."""

    format: Literal["adawidth-store"]
    version: Annotated[int, Meta(ge=1)]


class Manifest(_Heading, frozen=True, kw_only=True):
    """The fields with defaults are those that version 1 lacks."""

    lineage: Token  # shared by the commits of one store, and not by one saved over it
    history: tuple[Token, ...] = ()  # the latest commits, this one last
    metric: Metric
    width: Width  # 0 if the folder holds ids alone
    head: Width = 0
    residuals: Width = 0
    rows: RowCount
    rows_written: Count = 0
    sketch: Count  # the sketch's version; 0 for none
    packed_share: Annotated[float, Meta(ge=0, le=1)] | None
    id_kind: IdKind
    id_seed: Count
    numbered: RowCount
    next_number: Count
    files: dict[str, Entry]  # by role

    @property
    def commit(self) -> str:
        """A name that no other commit has."""
        return (
            self.history[-1] if self.history else hashlib.sha256(self.to_bytes()).hexdigest()[:16]
        )

    def history_with(self, token: str) -> tuple[str, ...]:
        return (*self.history[:-1], self.commit, token)[-_LONGEST_HISTORY:]

    def descends_from(self, commit: str) -> bool:
        """Whether this is that commit or, as far back as the history goes, comes after it."""
        return commit in self.history or commit == self.commit

    def to_bytes(self) -> bytes:
        content = msgspec.to_builtins(self)
        return json.dumps({**content, "crc32": _checksum(content)}, indent=1).encode() + b"\n"


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def read_text(folder: Path) -> bytes | None:
    """The manifest's bytes, or None where there is none."""
    file = folder / MANIFEST
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return stream.read(min(file.stat().st_size + 2**16, _LARGEST_MANIFEST))


def _content(text: bytes, file: Path) -> tuple[Any, _Heading]:
    try:
        content = json.loads(text.decode())
        return content, msgspec.convert(content, _Heading)
    except (ValueError, RecursionError) as error:
        raise damaged(file, f"it does not describe a store ({error!s:.200})") from error


def describes_a_store(text: bytes) -> bool:
    try:
        return bool(_content(text, Path(MANIFEST)))
    except ValueError:
        return False


def parse(text: bytes, folder: Path) -> Manifest:
    """Checks each field's type and range. `check_seal` is left until the files are checked."""
    file = folder / MANIFEST
    content, heading = _content(text, file)
    if heading.version > VERSION:
        raise ValueError(
            f"{file} has format version {heading.version}, but this adawidth_fast reads up to "
            f"version {VERSION}; upgrade adawidth_fast"
        )
    try:
        manifest = msgspec.convert(content, Manifest)
    except ValueError as error:
        raise damaged(file, f"{error!s:.300}") from error
    if len({entry.name for entry in manifest.files.values()}) < len(manifest.files):
        raise damaged(file, "it gives one file two roles")
    return manifest


def parsed_or_none(text: bytes | None) -> Manifest | None:
    try:
        return None if text is None else parse(text, Path())
    except ValueError:
        return None


def check_seal(text: bytes, folder: Path) -> None:
    file = folder / MANIFEST
    content, _ = _content(text, file)
    recorded = content.pop("crc32", None)
    if recorded != (actual := _checksum(content)):
        raise damaged(file, f"its checksum is {actual}, where {recorded!r:.80} is recorded")
