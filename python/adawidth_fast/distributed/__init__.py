"""A store in shards, each held by a Ray actor. Ray is imported on first use."""

from .cluster import ShardUnavailable
from .sharded import ShardedStore

__all__ = ["ShardUnavailable", "ShardedStore"]
