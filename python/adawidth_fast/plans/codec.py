"""Plans as safetensors bytes: their arrays, and their other fields as JSON in one more."""

import json
from dataclasses import fields
from typing import Any

import numpy as np
import safetensors.numpy

from ..contract import Plan, Space, Traits
from .cascade import Cascade
from .cascade_fitting import Evidence
from .fixed import Exact, Prefix
from .router import Router

_KINDS: dict[str, type[Plan]] = {kind.__name__: kind for kind in (Exact, Prefix, Cascade, Router)}


def encode_plan(plan: Plan) -> bytes:
    values = {field.name: getattr(plan, field.name) for field in fields(plan)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    settings = {name: value for name, value in values.items() if name not in arrays}
    header = json.dumps({"kind": type(plan).__name__, **settings}).encode()
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save({"settings": np.frombuffer(header, np.uint8), **tensors})


def decode_plan(data: bytes) -> Plan:
    """Raises ValueError unless `data` holds a well-formed plan."""
    try:
        values: dict[str, Any] = safetensors.numpy.load(data)
        settings = json.loads(values.pop("settings").tobytes())
        kind = _KINDS[settings.pop("kind")]
        for name, value in settings.items():
            values[name] = tuple(value) if isinstance(value, list) else value
        if "space" in values:
            values["space"] = Space(*values["space"])
        if values.get("evidence"):
            values["evidence"] = Evidence(*values["evidence"])
        plan = kind(**values)
        hash(plan)  # programs are cached by their plans
        if isinstance(plan, Router):
            plan.program(Traits(plan.space), 1, False).native  # noqa: B018 (checks the trees)
    except (safetensors.SafetensorError, AttributeError, IndexError, KeyError, TypeError) as error:
        raise ValueError(f"not a plan that this version can read: {error!r}") from error
    return plan
