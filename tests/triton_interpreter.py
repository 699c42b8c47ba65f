"""Makes Triton's interpreter twice as quick, and has it refuse to touch stray memory."""

from dataclasses import replace
from functools import cache

import numpy as np
from triton.runtime import interpreter


@cache
def adjust():
    builder, executor = interpreter.interpreter_builder, interpreter.GridExecutor
    launch, patch_language = executor.__call__, interpreter._patch_lang
    patched, spans = set(), []

    def start(self, *arguments):
        patched.clear()
        storages = [part.untyped_storage() for part in arguments if hasattr(part, "data_ptr")]
        spans[:] = [(part.data_ptr(), part.data_ptr() + part.nbytes()) for part in storages]
        return launch(self, *arguments)

    def patch_once(function):  # Triton does this at every call within a kernel
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch_language(function)

    def checked(access, mask_place):
        def check(*arguments):
            pointers = next(part for part in arguments if hasattr(part, "data"))
            used = pointers.data[
                np.broadcast_to(arguments[mask_place].data, pointers.data.shape) > 0
            ]
            if used.size:
                low, high = int(used.min()), int(used.max())
                assert any(start <= low and high < stop for start, stop in spans), "stray memory"
            return access(*arguments)

        return check

    executor.__call__, interpreter._patch_lang = start, patch_once
    builder.options = replace(builder.options, sanitize_overflow=False)
    builder.create_masked_load = checked(builder.create_masked_load, 1)
    builder.create_masked_store = checked(builder.create_masked_store, 2)
    builder.create_atomic_rmw = checked(builder.create_atomic_rmw, 3)
