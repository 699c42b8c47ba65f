"""The file that says which bytes of which files make up a store. See docs/format.md."""

from __future__ import annotations

import json
import re
import secrets
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import _core
from .._util.checks import Metric
from .keys import IdKind

MANIFEST = "manifest.json"
FORMAT = "adawidth-store"
VERSION = 1

# Only the names that we write, since files that match and are no longer used get deleted.
DATA_FILE = re.compile(
    r"(rows|norms|sketch-(head|rest|scales)|removals|keys|text|table)\.[0-9a-f]{16}\.bin"
    r"|(adapter|plan)\.[0-9a-f]{16}\.safetensors"
)
_LARGEST_MANIFEST = 2**24


def damaged(file: Path, fault: str) -> ValueError:
    return ValueError(f"{file} is damaged: {fault}; restore the store from a copy, or rebuild it")


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Entry:
    """The committed part of a file. A killed writer may have left more bytes after it."""

    name: str
    bytes: int = 0
    crc32: int = 0

    @classmethod
    def new(cls, role: str) -> Entry:
        kind = role.partition(":")[0]
        suffix = "safetensors" if kind in ("adapter", "plan") else "bin"
        return cls(f"{kind}.{new_token()}.{suffix}")


@dataclass(frozen=True)
class Manifest:
    lineage: str  # shared by the commits of one store, and not by one saved over it
    metric: Metric
    width: int
    rows: int
    sketch: int  # the sketch's version; 0 for none
    packed_share: float | None
    id_kind: IdKind
    id_seed: int
    numbered: int
    next_number: int
    files: Mapping[str, Entry]  # by role

    def to_bytes(self) -> bytes:
        content = {"format": FORMAT, "version": VERSION, **asdict(self)}
        return json.dumps({**content, "crc32": _checksum(content)}, indent=1).encode() + b"\n"


def _checksum(content: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def read_text(folder: Path) -> bytes | None:
    """The manifest's bytes, or None where there is none."""
    file = folder / MANIFEST
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return stream.read(min(file.stat().st_size + 2**16, _LARGEST_MANIFEST))


def _content(text: bytes, file: Path) -> dict[str, Any]:
    try:
        content = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise damaged(file, f"it is not JSON ({error})") from error
    found = content.get("format") if isinstance(content, dict) else None
    if found != FORMAT:
        raise damaged(file, f"its format is {found!r:.80}, not {FORMAT!r}")
    return dict(content)


def describes_a_store(text: bytes) -> bool:
    try:
        return bool(_content(text, Path(MANIFEST)))
    except ValueError:
        return False


def parse(text: bytes, folder: Path) -> Manifest:
    """Checks each field's type and range. `check_seal` is left until the files are checked."""
    file = folder / MANIFEST
    content = _content(text, file)

    def field(holder: Any, name: str, expected: Any, label: str = "") -> Any:
        value = holder.get(name) if isinstance(holder, dict) else None
        if isinstance(expected, int):
            good, wanted = type(value) is int and 0 <= value <= expected, f"0 to {expected}"
        elif isinstance(expected, re.Pattern):
            good, wanted = isinstance(value, str) and bool(expected.fullmatch(value)), "a name"
        else:
            good, wanted = value in expected, " or ".join(map(repr, expected))
        if not good:
            raise damaged(file, f"{label}{name} is {value!r:.80}, where {wanted} is expected")
        return value

    version = field(content, "version", 2**63)
    if version > VERSION:
        raise ValueError(
            f"{file} has format version {version}, but this adawidth_fast reads up to version "
            f"{VERSION}; upgrade adawidth_fast"
        )
    field(content, "version", (VERSION,))
    if not isinstance(content.get("files"), dict):
        raise damaged(file, "it has no table of files")
    limits = {"name": DATA_FILE, "bytes": 2**62, "crc32": 2**32 - 1}
    files = {
        role: Entry(*(field(entry, name, limits[name], f"{role!r:.80}: ") for name in limits))
        for role, entry in content["files"].items()
    }
    if len({entry.name for entry in files.values()}) < len(files):
        raise damaged(file, "it gives one file two roles")
    if field(content, "width", _core.MAX_WIDTH) == 0:
        raise damaged(file, f"width is 0, where 1 to {_core.MAX_WIDTH} is expected")
    share = content.get("packed_share")
    if share is not None and not (type(share) is float and 0 <= share <= 1):
        raise damaged(file, f"packed_share is {share!r:.80}, where 0.0 to 1.0 is expected")
    return Manifest(
        lineage=field(content, "lineage", re.compile("[0-9a-f]{16}")),
        metric=field(content, "metric", ("ip", "cosine")),
        width=content["width"],
        rows=field(content, "rows", 2**63),
        sketch=field(content, "sketch", 2**31),
        packed_share=share,
        id_kind=field(content, "id_kind", ("rows", "integers", "strings")),
        id_seed=field(content, "id_seed", 2**53),
        numbered=field(content, "numbered", _core.MAX_ROWS),
        next_number=field(content, "next_number", 2**53),
        files=files,
    )


def check_seal(text: bytes, folder: Path) -> None:
    file = folder / MANIFEST
    content = _content(text, file)
    recorded = content.pop("crc32", None)
    if recorded != (actual := _checksum(content)):
        raise damaged(file, f"its checksum is {actual}, where {recorded!r:.80} is recorded")
