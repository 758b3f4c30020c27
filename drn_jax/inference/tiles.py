"""The geometry of tiles. A box is [[top, left], [bottom, right]] in input pixels."""

import itertools
import math
from typing import NamedTuple

import numpy as np

SAMPLES, SAMPLE_SIDE, SAMPLE_BORDER = 32, 64, 14  # How many; and each one's side, and its unused edge.


class Tile(NamedTuple):
    core: np.ndarray  # The box whose result this tile gives.
    seen: np.ndarray  # The box that the network is shown for it.

    @property
    def area(self) -> int:
        return int(np.prod(self.core[1] - self.core[0]))


def whole(size: tuple[int, ...]) -> Tile:
    box = np.array([(0, 0), size])
    return Tile(box, box)


def _seen_size(size: tuple[int, ...], counts: tuple[int, ...], reach: int) -> np.ndarray:
    """The least that lets so many tiles, overlapping by twice the `reach`, cover the picture."""
    return np.minimum(-(-(np.array(size) + 2 * reach * (np.array(counts) - 1)) // counts), size)


def grid(size: tuple[int, ...], counts: tuple[int, ...], reach: int, multiple: int = 1) -> list[Tile]:
    """So many tiles down and across, with `reach` or more around each core.

    Each begins at a `multiple`, and is seen at the first one's size unless the picture ends sooner.
    """
    if multiple > 1:
        coarse = grid(tuple(-(-n // multiple) for n in size), counts, -(-reach // multiple))
        return [Tile(*(np.minimum(box * multiple, size) for box in tile)) for tile in coarse]
    spans = []
    for length, side, count in zip(size, _seen_size(size, counts, reach), counts, strict=True):
        starts = np.arange(count) * (length - side) // max(count - 1, 1)
        edges = [0, *(starts[:-1] + side + starts[1:]) // 2, length]
        spans.append(
            [
                (core, (start, start + side))
                for core, start in zip(itertools.pairwise(edges), starts, strict=True)
            ]
        )
    return [Tile(*np.array(pair).transpose(1, 2, 0)) for pair in itertools.product(*spans)]


def cheapest_grid(size: tuple[int, ...], most_pixels: float, reach: int, multiple: int = 1) -> list[Tile]:
    """The tiles that see the fewest pixels in all, and at most `most_pixels` each."""
    most_pixels, options = max(most_pixels, (2 * reach + 32) ** 2), []
    for down in range(1, 2 + size[0] // max(16, math.isqrt(int(most_pixels)) // 4)):
        widest = most_pixels // _seen_size(size, (down, 1), reach)[0]
        if widest >= min(size[1], 2 * reach + 16):
            across = 1 if widest >= size[1] else math.ceil((size[1] - 2 * reach) / (widest - 2 * reach))
            options.append((down, across))
    return grid(
        size, min(options, key=lambda n: math.prod(n) * _seen_size(size, n, reach).prod()), reach, multiple
    )


def cut(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    return image[box[0, 0] : box[1, 0], box[0, 1] : box[1, 1]]


def pad(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Repeats the last row and column, which is what the network's bicubic does at a border."""
    return np.pad(image, ((0, size[0] - image.shape[0]), (0, size[1] - image.shape[1]), (0, 0)), "edge")


def samples(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Small crops spread evenly over a picture: the padded batch, their extent and their core."""
    size, i = np.array(image.shape[:2]), np.arange(SAMPLES)
    extent = np.minimum(size, SAMPLE_SIDE)
    spread = np.stack([(i + 0.5) / len(i), (0.5 + i * 0.618034) % 1], axis=1)  # A golden lattice.
    corners = np.clip(spread * size - extent / 2, 0, size - extent).astype(int)
    crops = [pad(cut(image, np.stack([c, c + extent])), (SAMPLE_SIDE,) * 2) for c in corners]
    border = np.where(extent < size, SAMPLE_BORDER, 0)
    return np.stack(crops), extent, np.stack([border, extent - border])
