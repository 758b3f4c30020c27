"""MATLAB's bicubic `imresize`, which makes the benchmarks' inputs and their baseline."""

import numpy as np
import scipy  # Loads each subpackage at its first use, which shortens start-up.

from drn_jax.errors import UserError

LUMA = np.array([0.299, 0.587, 0.114])  # BT.601's weights of red, green and blue.


def cubic(x: np.ndarray, a: float = -0.5) -> np.ndarray:
    """Keys's kernel. MATLAB uses a = -0.5 and PyTorch -0.75."""
    x = np.abs(x)
    near, far = ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.where(x <= 1, near, np.where(x < 2, far, 0.0))


def enlarging_taps(scale: int, a: float) -> np.ndarray:
    """[5, scale]: the weights of pixels -2 … 2 in each of the `scale` pixels that replace pixel 0."""
    centres = (np.arange(scale) + 0.5) / scale - 0.5
    return cubic(np.arange(-2, 3)[:, None] - centres, a)


def _matrix(old: int, new: int) -> scipy.sparse.csr_array:
    """[new, old]. The kernel is stretched when shrinking, and the border is mirrored."""
    stretch = max(old / new, 1.0)
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres - 2 * stretch).astype(int) + np.arange(int(np.ceil(4 * stretch)) + 2)
    weights = cubic((taps - centres) / stretch)
    weights /= weights.sum(axis=1, keepdims=True)
    taps = np.minimum(taps % (2 * old), (-1 - taps) % (2 * old))
    rows = np.repeat(np.arange(new), taps.shape[1])
    return scipy.sparse.csr_array((weights.ravel(), (rows, taps.ravel())), shape=(new, old))


def bicubic(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """[H, W, C] to float64 [height, width, C], neither rounded nor clipped."""
    for size in (height, width):
        resized = _matrix(len(image), size) @ image.reshape(len(image), -1)
        image = resized.reshape(size, *image.shape[1:]).swapaxes(0, 1)
    return image


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Rounds halves up, as MATLAB does."""
    return np.floor(np.clip(image, 0, 255) + 0.5).astype(np.uint8, order="C")


def in_type_of(result: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Rounded if it was made from uint8, and otherwise float32 as it is."""
    return to_uint8(result) if image.dtype == np.uint8 else result.astype(np.float32, order="C")


def shrink(image: np.ndarray, factor: int) -> np.ndarray:
    return in_type_of(bicubic(image, image.shape[0] // factor, image.shape[1] // factor), image)


def enlarge(image: np.ndarray, factor: int) -> np.ndarray:
    return in_type_of(bicubic(image, image.shape[0] * factor, image.shape[1] * factor), image)


def spread(plane: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The linear enlargement of [H, W] that is mostly 0, as the rows, columns and values of the rest."""

    def matrix(old: int) -> scipy.sparse.csr_array:
        centres = np.clip((np.arange(old * factor) + 0.5) / factor - 0.5, 0, old - 1)
        taps, share = np.concatenate([np.floor(centres), np.ceil(centres)]).astype(int), centres % 1
        rows = np.tile(np.arange(old * factor), 2)
        return scipy.sparse.csr_array((np.concatenate([1 - share, share]), (rows, taps)))

    enlarged = (matrix(len(plane)) @ scipy.sparse.csr_array(plane) @ matrix(plane.shape[1]).T).tocoo()
    return enlarged.row, enlarged.col, enlarged.data


def is_grey(image: np.ndarray) -> bool:
    """Whether all channels of [H, W, C] are equal."""
    return all(np.array_equal(image[..., 0], image[..., i]) for i in range(image.shape[2]))


def with_channels(image: np.ndarray, channels: int, name: object = "A picture") -> np.ndarray:
    """Grey repeated as RGB, or RGB as its luma, in the same type. Other numbers of bands do not convert."""
    if (bands := image.shape[2]) == channels:
        return image
    if {bands, channels} != {1, 3}:
        raise UserError(
            f"{name} has {bands} band(s), where {channels} are needed. Give all pictures the same bands, "
            f"and use a network that has as many: train one with --config.model.channels={bands}."
        )
    if channels == 3:
        return image.repeat(3, axis=2)
    # Unlike a product of matrices, this gives the same bits on every machine.
    grey = sum(weight * image[..., i, None].astype(np.float64) for i, weight in enumerate(LUMA))
    return np.asarray(grey if image.dtype.kind == "f" else grey + 0.5).astype(image.dtype)


def repeat(image: np.ndarray, factor: int) -> np.ndarray:
    """Enlarges by nearest neighbour."""
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


def crop_to_multiple(image: np.ndarray, scale: int) -> np.ndarray:
    """Keeps the top left."""
    return image[: image.shape[0] // scale * scale, : image.shape[1] // scale * scale]


def turn(image: np.ndarray, way: int) -> np.ndarray:
    """One of the eight flips and transposes of [H, W, ...], as a view. Way 0 changes nothing."""
    image = image[:: -1 if way & 1 else 1, :: -1 if way & 2 else 1]
    return image.swapaxes(0, 1) if way & 4 else image
