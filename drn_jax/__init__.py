"""Dual Regression Networks (Guo et al., CVPR 2020) for super-resolution, in JAX.

The array contract, for the whole package: networks take and give float32 [N, H, W, C] on a 0-255
scale. A single picture on the host is [H, W, C], of its file's type. A pyramid is a sequence of images,
coarsest first, each larger than the last by a prime factor of the scale. `lr`, `sr` and `hr` are always
images.
"""

import importlib
from typing import Any

__version__ = "0.4.0"

# Each is imported at its first use, so that the command line starts quickly.
_HOMES = {
    "load_config": "config_files",
    "train": "training.train",
    "adapt": "adaptation.adapt",
    "evaluate": "evaluation.api",
    "load": "inference.loading",
    "dual_regression_loss": "training.standalone",
    "Term": "training.terms",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
