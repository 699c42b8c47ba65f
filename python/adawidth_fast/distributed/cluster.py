"""Starts Ray if need be, and keeps an actor alive for each shard."""

import logging
import math
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._util.checks import require
from ..storage.placement import Placement, RowsPlace
from .shard import Part, Shard

_ATTEMPTS = 3
_OBJECT_STORE_BYTES = 2**28  # rows never live there, only batches on their way

_starting = threading.Lock()


class ShardUnavailable(OSError):
    """A shard did not answer, so the call has no result."""


def connected_ray() -> Any:
    """Ray: as the caller started it, or at RAY_ADDRESS, or else on this machine alone."""
    ray = require("ray", "ray")
    with _starting:
        if ray.is_initialized():
            return ray
        if os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
            _start_local(ray)
        else:
            ray.init()
    return ray


def node_count() -> int:
    return sum(node["Alive"] for node in connected_ray().nodes())


def _start_local(ray: Any) -> None:
    # Left alone, Ray listens on every interface, and its dashboard process queries the cloud
    # providers' metadata addresses even with the dashboard and usage statistics turned off. It has
    # no public setting for either. Should these names move, patching fails and nothing starts.
    from unittest import mock

    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, loopback),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.WARNING,
        )


class Actors:
    def __init__(self, parts: Sequence[Part], rows: RowsPlace, timeout: float | None) -> None:
        self._ray, self._parts, self._timeout = connected_ray(), parts, timeout
        self.count = len(parts)
        # A shard that converted itself would fit a sketch of its own.
        neighbours = math.ceil(len(parts) / node_count())
        self._placement = Placement(rows, neighbours=neighbours, converts=False)
        self._actor_class = self._ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Shard)
        self._lock = threading.Lock()
        self.handles = [self._actor_class.remote(part, self._placement) for part in parts]

    def submit(self, shard: int, method: str, *arguments: Any) -> Any:
        return getattr(self._handle(shard), method).remote(*arguments)

    def _handle(self, shard: int) -> Any:
        if not (handles := self.handles) or not self._ray.is_initialized():
            raise ValueError("this ShardedStore is closed, or Ray was shut down; open it again")
        return handles[shard]

    def result(self, shard: int, pending: Any) -> Any:
        """Raises the actor's own exception, or ShardUnavailable."""
        errors = self._ray.exceptions
        try:
            return self._ray.get(pending, timeout=self._timeout)
        except errors.RayTaskError as error:
            raise error.cause from None
        except errors.RayError as error:
            late = isinstance(error, errors.GetTimeoutError)
            fault = f"took over timeout={self._timeout} seconds" if late else "lost its actor"
            folder = self._parts[shard].folder
            raise ShardUnavailable(
                f"shard {shard} ({folder}) {fault}; check the cluster and try again"
            ) from error

    def call(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> dict[int, Any]:
        """Ask these shards at once. An actor that has died is replaced and asked again."""
        asked = {shard: self._handle(shard) for shard in arguments}
        pending = {
            shard: getattr(asked[shard], method).remote(*arguments[shard]) for shard in asked
        }
        answers = {}
        for shard, actor in asked.items():
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    answers[shard] = self.result(shard, pending[shard])
                    break
                except ShardUnavailable as error:
                    late = isinstance(error.__cause__, self._ray.exceptions.GetTimeoutError)
                    if late or attempt == _ATTEMPTS:
                        raise
                    actor = self._replace(shard, actor)
                    pending[shard] = getattr(actor, method).remote(*arguments[shard])
        return answers

    def call_all(self, method: str) -> list[Any]:
        return list(self.call(method, dict.fromkeys(range(len(self._parts)), ())).values())

    def _replace(self, shard: int, lost: Any) -> Any:
        with self._lock:
            if self._handle(shard) is lost:  # else another thread has replaced it
                self._ray.kill(lost)
                self.handles[shard] = self._actor_class.remote(self._parts[shard], self._placement)
            return self.handles[shard]

    def close(self) -> None:
        with self._lock:
            handles, self.handles = self.handles, []
        for handle in handles if self._ray.is_initialized() else ():
            with suppress(ValueError):  # a handle of a cluster that was shut down
                self._ray.kill(handle)
