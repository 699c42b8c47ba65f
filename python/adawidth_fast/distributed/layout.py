"""A sharded store's folder: a store for each shard, a folder of ids, and a list of them."""

from __future__ import annotations

import os
import shutil
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from .._util.files import replace_file, sync_folder
from ..ids import check_row_count
from ..storage.building import Build
from ..storage.commit import Commit
from ..storage.encoding import refuse_underflow
from ..storage.manifest import Token, damaged, new_token
from ..storage.placement import Placement
from ..storage.writing import Descent, write_description, write_whole
from .cluster import Actors
from .shard import Part

MAX_SHARDS = 1024
LIST = "shards.json"

_VERSION = 2
_PIECES_IN_FLIGHT = 4


class _Listing(msgspec.Struct):
    format: Literal["adawidth-shards"]
    version: int
    ids: Token
    shards: Annotated[list[Token], msgspec.Meta(min_length=1, max_length=MAX_SHARDS)]


@dataclass(frozen=True)
class ShardFolder:
    path: Path
    ids: Part
    shards: list[Part]

    @classmethod
    def of(cls, path: Path, ids: str, shards: list[str]) -> ShardFolder:
        parts = [Part(path / f"shard-{i}", lineage) for i, lineage in enumerate(shards)]
        return cls(path, Part(path / "ids", ids), parts)

    @classmethod
    def new(cls, folder: Path, shards: int) -> ShardFolder:
        if folder.exists() and not (folder.is_dir() and not os.listdir(folder)):
            raise FileExistsError(f"{folder} exists; build into a new path, or delete it yourself")
        return cls.of(folder, new_token(), [new_token() for _ in range(shards)])

    @classmethod
    def read(cls, folder: Path) -> ShardFolder:
        file = folder / LIST
        if not file.is_file():
            raise FileNotFoundError(f"{file} is missing; pass a path given to ShardedStore.build")
        try:
            listing = msgspec.json.decode(file.read_bytes(), type=_Listing)
        except (RecursionError, ValueError) as error:
            raise damaged(file, str(error)) from error
        if listing.version > _VERSION:
            raise ValueError(f"{file} has format version {listing.version}; upgrade adawidth_fast")
        return cls.of(folder, listing.ids, listing.shards)

    def upgrade(self) -> bool:
        """Rewrite the shards in today's encoding, under one sketch. False if they all had it."""
        encoding, changed = None, False
        for part in self.shards:
            with Commit(part.folder) as commit:
                opened = part.open(Placement("disk", converts=False))
                view = opened.snapshot
                encoding = encoding or view.current_encoding()
                if not view.encoding.is_current:
                    opened.verify()
                    descent = Descent.after(opened, new_token())
                    commit.publish(write_whole(commit, view, descent, encoding))
                    changed = True
        return changed

    def write(self, actors: Actors, build: Build) -> None:
        """The folder appears whole, or not at all."""
        draft = self.path.with_name(f".{self.path.name[:50]}.{new_token()}.draft")
        draft.mkdir(parents=True)
        try:
            actors.call("begin", dict.fromkeys(range(len(self.shards)), (draft, build.encoding)))
            count = self._send(actors, build)
            with Commit(draft / self.ids.folder.name) as commit:
                catalog, descent = build.catalog_for(count), self.ids.first_descent
                commit.publish(write_description(commit, None, catalog, {}, count, descent))
            # Not `call`, since an actor that replaced a lost one would lack the rows sent so far.
            finishing = [actors.submit(shard, "finish") for shard in range(len(self.shards))]
            for shard, pending in enumerate(finishing):
                actors.result(shard, pending)
            lineages = [part.lineage for part in self.shards]
            listing = _Listing("adawidth-shards", _VERSION, self.ids.lineage, lineages)
            replace_file(draft / LIST, msgspec.json.format(msgspec.json.encode(listing)))
            draft.rename(self.path)
            sync_folder(self.path.parent)
        except BaseException:
            actors.close()  # first, since they may still be writing
            shutil.rmtree(draft, ignore_errors=True)
            raise

    def _send(self, actors: Actors, build: Build) -> int:
        """Deal the documents out to the shards, and return how many there were."""
        shards, count = len(self.shards), 0
        in_flight: deque[tuple[Any, int, list[Any]]] = deque()
        peaks: list[float | None] = []

        def collect() -> list[float | None]:
            docs, first_row, pending = in_flight.popleft()
            try:
                return [actors.result(shard, each) for shard, each in enumerate(pending)]
            except ValueError:
                build.encoding.encode(docs, first_row)  # raises with the row's place in all docs
                raise

        with build.bar() as bar:
            for piece in build.source:
                docs = piece.copy()  # the producer may reuse its buffer
                hands = [docs[(shard - count) % shards :: shards].copy() for shard in range(shards)]
                pending = [actors.submit(shard, "append", hand) for shard, hand in enumerate(hands)]
                in_flight.append((docs, count, pending))
                count += len(docs)
                check_row_count(count)
                while len(in_flight) >= _PIECES_IN_FLIGHT:
                    peaks += collect()
                bar.update(len(docs))
            while in_flight:
                peaks += collect()
        refuse_underflow(peaks)
        return count
