"""The degradations that the estimator knows: how likely each is beforehand, and how it is described."""

import dataclasses
import functools

import numpy as np

from drn_jax.imaging.degradations import CODECS, FILTERS, RADIUS, Degradation, Kernel

CODEC_NAMES = ("", *CODECS)
LOWEST_QUALITY, COARSEST_GRAIN = 10, 1.4
RESPONSES = 10  # The length of `response`.
_ANGLES = np.radians([0, 45, 90, 135])
# From those four directions to their mean, two kinds of slant, and squareness.
_HARMONICS = np.array([[1, 1, 1, 1], [2, 0, -2, 0], [0, 2, 0, -2], [1, -1, 1, -1]]) / 4


def draw_kernel(rng: np.random.Generator) -> Kernel:
    kernel = _unsharpened(rng)
    if rng.random() < 0.25 and (kernel.along or kernel.filter != "point"):
        return dataclasses.replace(kernel, sharpening=rng.uniform(0.3, 1.6), halo=rng.uniform(0.5, 1.8))
    return kernel


def _unsharpened(rng: np.random.Generator) -> Kernel:
    if rng.random() < 0.4:
        return Kernel(rng.choice(list(FILTERS), p=[0.2, 0.15, 0.1, 0.4, 0.15]).item())
    along = 0.08 + 1.1 * rng.random() ** 1.5
    name = "point" if along < 0.15 else rng.choice(["point", "bicubic"], p=[0.65, 0.35]).item()
    if rng.random() < 0.45:
        return Kernel(name, along, along)
    return Kernel(name, along, max(0.06, along * rng.uniform(0.15, 0.85)), rng.uniform(0, 180))


def draw(rng: np.random.Generator) -> Degradation:
    # As often, and from as faint, as in `damage.wild`.
    noise = float(np.exp(rng.uniform(np.log(1.5), np.log(45)))) if rng.random() < 0.36 else 0.0
    return Degradation(
        draw_kernel(rng),
        noise=noise,
        grey_noise=rng.random() < 0.35,
        # Fainter grain cannot be told from a clean photo's texture.
        grain=rng.uniform(0.3, COARSEST_GRAIN) * (rng.random() < 0.5 and noise > 5),
        codec=rng.choice(CODEC_NAMES, p=[0.5, 0.22, 0.06, 0.22]).item(),
        quality=int(quality_of(rng.uniform(roughness(98), roughness(LOWEST_QUALITY)))),
    )


def roughness(quality: float) -> float:
    """A codec's quality on a scale where equal steps look about equal."""
    return np.log((125 - quality) / 50)


def quality_of(rough: float) -> float:
    return np.clip(np.round(125 - 50 * np.exp(rough)), LOWEST_QUALITY, 100)


@functools.cache
def _filter_response(name: str, frequency: float) -> np.ndarray:
    if name == "point":
        return np.ones(len(_ANGLES))
    x = (np.arange(-192, 192) + 0.5) / 64
    taps = FILTERS[name](x) / FILTERS[name](x).sum()
    along_x, along_y = (
        np.cos(2 * np.pi * frequency * np.outer(f(_ANGLES), x)) @ taps for f in (np.cos, np.sin)
    )
    return along_x * along_y


def _sharpening_response(kernel: Kernel, frequency: float) -> np.ndarray:
    phases = 2 * np.pi * frequency * np.arange(-RADIUS, RADIUS + 1)
    along_x, along_y = (np.cos(np.outer(f(_ANGLES), phases)) @ kernel.mask() for f in (np.cos, np.sin))
    return 1 + kernel.sharpening * (1 - along_x * along_y)


def response(kernel: Kernel) -> np.ndarray:
    """What gets through: four numbers each at 0.25 and 0.5 cycles an LR pixel, then one for aliasing at
    0.8, and the gain of wide halos at 0.125."""
    turned = _ANGLES - np.radians(kernel.angle)
    variance = (kernel.along * np.cos(turned)) ** 2 + (kernel.across * np.sin(turned)) ** 2

    def passed(f: float) -> np.ndarray:
        gain = _filter_response(kernel.filter, f) * np.exp(-2 * np.pi**2 * f**2 * variance)
        return _HARMONICS @ (gain * _sharpening_response(kernel, f) if kernel.sharpening else gain)

    return np.concatenate([passed(0.25), passed(0.5), passed(0.8)[:1], passed(0.125)[:1] - 1])
