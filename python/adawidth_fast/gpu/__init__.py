"""The CUDA back end. Importing it loads torch and Triton."""

from .._util.checks import require

require("torch", "gpu")
require("triton", "gpu")

from .faults import unchecked  # noqa: E402
from .matrix import CudaMatrix  # noqa: E402
from .store import CudaStore  # noqa: E402

__all__ = ["CudaMatrix", "CudaStore", "unchecked"]
