"""Benchmark sets: their names, and each picture's LR and HR."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
from etils import epath

from drn_jax import storage
from drn_jax.data import sources
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, resize, scores


@dataclasses.dataclass(frozen=True)
class Example:
    set_name: str
    name: str  # The file's, without its suffix unless two files need it to differ.
    lr: np.ndarray
    hr: np.ndarray


def find(folders: Sequence[str]) -> dict[str, epath.Path]:
    """Each set by name. `Set5/HR` is `Set5`, and a folder of such sets stands for all of them."""
    found: dict[str, epath.Path] = {}
    for folder in folders:
        root = epath.Path(folder).expanduser()
        if not root.is_dir():
            raise UserError(f"{folder} is not a folder. Name a folder of HR pictures.")
        root = root if storage.is_remote(root) else epath.Path(os.path.abspath(root))
        inner = sorted(path for path in root.iterdir() if (path / "HR").is_dir())
        for path in [root] if (root / "HR").is_dir() else inner or [root]:
            name = path.parent.name if path.name == "HR" else path.name
            if name in found:
                raise UserError(f"{found[name]} and {path} are both called {name}. Rename one.")
            found[name] = path
    return found


def pictures(folder: epath.Path, scale: int, degradation: str) -> dict[str, sources.Entry]:
    """A set's pictures by name, checked from their headers."""
    entries = sources.folder(folder, scale if degradation == "files" else 1)
    stems = [os.path.splitext(entry.name)[0] for entry in entries]
    for entry in entries:
        if min(entry.size) // scale * scale < 2 * scale + scores.SSIM_WINDOW:
            raise UserError(f"{entry.place} is too small to score at ×{scale}. Leave it out.")
        if degradation == "files" and scale not in entry.shrunk:
            raise UserError(
                f"{entry.place} has no LR_bicubic/X{scale} file. Leave --degradation out to have it made."
            )
        sources.check_pairs(entry)
    return {e.name if stems.count(stem) > 1 else stem: e for stem, e in zip(stems, entries, strict=True)}


def pair(entry: sources.Entry, scale: int, degradation: str) -> tuple[np.ndarray, np.ndarray]:
    hr = resize.crop_to_multiple(entry.read().rgb(), scale)
    if degradation == "files":
        return entry.shrunk[scale].read().rgb()[: len(hr) // scale, : hr.shape[1] // scale], hr
    return degradations.BENCHMARK[degradation](hr, scale), hr
