"""PSNR and SSIM as super-resolution papers compute them."""

from collections.abc import Collection

import numpy as np
import scipy

from drn_jax.imaging import resize

SSIM_WINDOW = 11


def protocol(scale: int, peaks: Collection[float] = (), bands: int = 3) -> str:
    """`peaks` are those of a set that is not all of 8 bits."""
    listed = " or ".join(f"{peak:g}" for peak in sorted(peaks))
    pictures = f"pictures at their own depth, with a peak of {listed}" if peaks else "8-bit pictures"
    channels = "Y channel (BT.601)" if bands in (1, 3) else f"{bands} channels"
    return f"{channels} of {pictures}, {scale} pixels cut from each side"


def planes(image: np.ndarray, border: int, white: float = 255) -> np.ndarray:
    """What is scored, as float64 [H, W, C] without its border.

    Of RGB or grey it is Y, from 16 at black to 235 at `white`, not rounded. Of other bands it is all of
    them, from 0 to 255.
    """
    inner = image[border : image.shape[0] - border, border : image.shape[1] - border] / np.float64(white)
    if image.shape[2] not in (1, 3):
        return 255 * inner
    return 16 + 219 * (inner @ resize.LUMA[:, None] if image.shape[2] == 3 else inner)


def psnr(sr: np.ndarray, hr: np.ndarray, border: int, peak: float = 255) -> float:
    """In dB. Equal pictures score 100 rather than infinity, so that means and JSON hold them."""
    error = np.mean((planes(sr, border, peak) - planes(hr, border, peak)) ** 2)
    return float(-10 * np.log10(max(error / 255**2, 1e-10)))


def ssim(sr: np.ndarray, hr: np.ndarray, border: int, peak: float = 255) -> float:
    """Wang et al.'s, with a Gaussian window of σ = 1.5, over the places where the window fits."""
    radius = SSIM_WINDOW // 2

    def local(values: np.ndarray) -> np.ndarray:
        blurred = scipy.ndimage.gaussian_filter(values, 1.5, radius=radius, axes=(0, 1))
        return blurred[radius:-radius, radius:-radius]

    x, y = planes(sr, border, peak), planes(hr, border, peak)
    mean_x, mean_y = local(x), local(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    structure = (2 * (local(x * y) - product) + c2) / (local(x * x + y * y) - squares + c2)
    return float(np.mean((2 * product + c1) / (squares + c1) * structure))
