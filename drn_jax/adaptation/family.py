"""The degradations that the estimator knows: how likely each is beforehand, and how it is described."""

import functools

import numpy as np

from drn_jax.imaging.degradations import CODECS, FILTERS, Degradation, Kernel

CODEC_NAMES = ("", *CODECS)
LOWEST_QUALITY = 10
_ANGLES = np.radians([0, 45, 90, 135])
# From those four directions to their mean, two kinds of slant, and squareness.
_HARMONICS = np.array([[1, 1, 1, 1], [2, 0, -2, 0], [0, 2, 0, -2], [1, -1, 1, -1]]) / 4


def draw_kernel(rng: np.random.Generator) -> Kernel:
    if rng.random() < 0.4:
        return Kernel(rng.choice(list(FILTERS), p=[0.2, 0.15, 0.1, 0.4, 0.15]).item())
    along = 0.08 + 1.1 * rng.random() ** 1.5
    name = "point" if along < 0.15 else rng.choice(["point", "bicubic"], p=[0.65, 0.35]).item()
    if rng.random() < 0.45:
        return Kernel(name, along, along)
    return Kernel(name, along, max(0.06, along * rng.uniform(0.15, 0.85)), rng.uniform(0, 180))


def draw(rng: np.random.Generator) -> Degradation:
    return Degradation(
        draw_kernel(rng),
        noise=float(np.exp(rng.uniform(np.log(1), np.log(30)))) if rng.random() < 0.4 else 0.0,
        grey_noise=rng.random() < 0.3,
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


def response(kernel: Kernel) -> np.ndarray:
    """Nine numbers: what gets through at 0.25 and 0.5 cycles an LR pixel, and as aliasing at 0.8."""
    turned = _ANGLES - np.radians(kernel.angle)
    variance = (kernel.along * np.cos(turned)) ** 2 + (kernel.across * np.sin(turned)) ** 2
    passed = [
        _HARMONICS @ (_filter_response(kernel.filter, f) * np.exp(-2 * np.pi**2 * f**2 * variance))
        for f in (0.25, 0.5, 0.8)
    ]
    return np.concatenate(passed)[:9]
