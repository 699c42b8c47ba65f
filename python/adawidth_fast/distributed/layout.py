"""A sharded store's folder: a store for each shard, one for the ids, and a list of them."""

from __future__ import annotations

import json
import os
import shutil
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._util.files import replace_file, sync_folder
from ..adapter import Adapter
from ..store.building import Build
from ..store.commit import committing
from ..store.encoder import Encoder, refuse_underflow
from ..store.manifest import damaged, new_token
from ..store.source import Source
from .cluster import Actors

MAX_SHARDS = 1024

_LIST = "shards.json"
_FORMAT = {"format": "adawidth-shards", "version": 1}
_PIECES_IN_FLIGHT = 4


@dataclass(frozen=True)
class Layout:
    """Row r is row r // n of shard r % n. Each part is known by its store's lineage."""

    folder: Path
    ids: str
    shards: list[str]

    @classmethod
    def new(cls, folder: Path, shards: int) -> Layout:
        if folder.exists() and not (folder.is_dir() and not os.listdir(folder)):
            raise FileExistsError(f"{folder} exists; build into a new path, or delete it yourself")
        return cls(folder, new_token(), [new_token() for _ in range(shards)])

    @classmethod
    def read(cls, folder: Path) -> Layout:
        file = folder / _LIST
        if not file.is_file():
            raise FileNotFoundError(f"{file} is missing; pass a path given to ShardedStore.build")
        try:
            content = json.loads(file.read_bytes().decode())
            found = {name: content[name] for name in _FORMAT}
            layout = cls(folder, content["ids"], list(content["shards"]))
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise damaged(file, repr(error)) from error
        if found != _FORMAT:
            raise ValueError(f"{file} is {found}, not {_FORMAT}; upgrade adawidth_fast")
        if not 0 < len(layout.shards) <= MAX_SHARDS:
            raise damaged(file, f"it lists {len(layout.shards)} shards")
        return layout

    @property
    def id_part(self) -> tuple[Path, str]:
        return self.folder / "ids", self.ids

    @property
    def parts(self) -> list[tuple[Path, str]]:
        return [(self.folder / f"shard-{i}", lineage) for i, lineage in enumerate(self.shards)]

    def write(self, actors: Actors, build: Build) -> None:
        """The folder appears whole, or not at all."""
        draft = self.folder.with_name(f".{self.folder.name[:50]}.{new_token()}.draft")
        draft.mkdir(parents=True)
        try:
            actors.call("begin", dict.fromkeys(range(len(self.shards)), (draft, build.encoder)))
            count = self._send(actors, build)
            # The ids are kept by a store of one zero for each row.
            blanks = Source(np.broadcast_to(np.float16(0), (count, 1)))
            encoder = Encoder(Adapter.identity(1), "ip", 1, None)
            with committing(draft / self.id_part[0].name) as commit:
                commit.publish(
                    Build(blanks, encoder, build.catalog, {}, False).into(commit, self.ids)
                )
            # Not `call`, since an actor that replaced a lost one would lack the rows sent so far.
            finishing = [actors.submit(shard, "finish") for shard in range(len(self.shards))]
            for shard, pending in enumerate(finishing):
                actors.result(shard, pending)
            content = {**_FORMAT, "ids": self.ids, "shards": self.shards}
            replace_file(draft / _LIST, json.dumps(content, indent=1).encode())
            draft.rename(self.folder)
            sync_folder(self.folder.parent)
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
                build.encoder.rotated(docs, first_row)  # raises with the row's place in all docs
                raise

        with build.bar() as bar:
            for piece in build.source:
                docs = piece.copy()  # the producer may reuse its buffer
                hands = [docs[(shard - count) % shards :: shards].copy() for shard in range(shards)]
                pending = [actors.submit(shard, "append", hand) for shard, hand in enumerate(hands)]
                in_flight.append((docs, count, pending))
                count += len(docs)
                while len(in_flight) >= _PIECES_IN_FLIGHT:
                    peaks += collect()
                bar.update(len(docs))
            while in_flight:
                peaks += collect()
        if None not in peaks:
            refuse_underflow(max(filter(None, peaks), default=0))
        return count
