"""The geometry of tiles. A box is [[top, left], [bottom, right]] in input pixels."""

import itertools
import math
from typing import NamedTuple

import numpy as np

SAMPLES, SAMPLE_SIDE, SAMPLE_BORDER = 64, 48, 10


class Tile(NamedTuple):
    core: np.ndarray  # The box whose result this tile gives.
    seen: np.ndarray  # The box that the network is shown for it.

    @property
    def area(self) -> int:
        return int(np.prod(self.core[1] - self.core[0]))


def whole(size: tuple[int, ...]) -> Tile:
    box = np.array([(0, 0), size])
    return Tile(box, box)


def grid(size: tuple[int, ...], side: int, reach: int) -> list[Tile]:
    """Cores of at most `side` that cover a picture evenly, each seen with `reach` around it."""
    edges = [np.linspace(0, length, math.ceil(length / side) + 1).astype(int) for length in size]
    cores = [np.array(spans).T for spans in itertools.product(*map(itertools.pairwise, edges))]
    return [Tile(core, np.clip(core + [[-reach], [reach]], 0, size)) for core in cores]


def cut(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    return image[box[0, 0] : box[1, 0], box[0, 1] : box[1, 1]]


def pad(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Repeats the last row and column, which is what the network's bicubic does at a border."""
    return np.pad(image, ((0, size[0] - image.shape[0]), (0, size[1] - image.shape[1]), (0, 0)), "edge")


def samples(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Small crops spread evenly over a picture: the padded batch, their extent and their core."""
    size = np.array(image.shape[:2])
    extent = np.minimum(size, SAMPLE_SIDE)
    i = np.arange(SAMPLES)
    spread = np.stack([(i + 0.5) / SAMPLES, (0.5 + i * 0.618034) % 1], axis=1)  # A golden lattice.
    corners = np.clip(spread * size - extent / 2, 0, size - extent).astype(int)
    crops = [pad(cut(image, np.stack([c, c + extent])), (SAMPLE_SIDE,) * 2) for c in corners]
    border = np.where(extent < size, SAMPLE_BORDER, 0)
    return np.stack(crops), extent, np.stack([border, extent - border])
