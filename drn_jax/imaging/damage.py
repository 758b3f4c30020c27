"""Damage as pictures really come by it: `wild`, the range that the `-real` weights are trained on.

Each function takes and gives uint8 [H, W, 3] at the LR size, and draws its own strength.
"""

import functools
from fractions import Fraction

import numpy as np
import scipy
from PIL import Image, ImageFilter

from drn_jax import errors
from drn_jax.imaging import degradations, resize
from drn_jax.imaging.degradations import Degradation, Kernel

_CLEAN_SHARE = 0.25  # With less, clean photos lose detail to the denoising.
# Of the others, in colour and in grey. Grey dither is alike in all channels, and so looks like texture.
_DITHERED_SHARE, _GREY_DITHERED_SHARE = 0.03, 0.2
_FILTERS = Image.Resampling
# Each video encoder, with the option that sets its quantizer and that option's range.
_ENCODERS = {"libx264": ("qp", 22, 40), "mpeg4": ("qmin", 3, 16), "mpeg2video": ("qmin", 3, 16)}


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    """Uniform in its logarithm."""
    return float(low * (high / low) ** rng.random())


def _kernel(rng: np.random.Generator) -> Kernel:
    name = rng.choice(list(degradations.FILTERS), p=[0.08, 0.22, 0.15, 0.3, 0.25]).item()
    if rng.random() < 0.7:
        return Kernel(name)
    along = round(_between(rng, 0.2, 1.0), 1)
    if rng.random() < 0.75:
        return Kernel(name, along, along)
    return Kernel(name, along, along / 2, 30.0 * rng.integers(6))


def _grain(shape: tuple[int, ...], size: float, rng: np.random.Generator) -> np.ndarray:
    """Weaker the coarser it is. At one σ, clumps hide far more of a picture than single pixels do, and a
    network that has met strong clumps blurs every noisy picture."""
    return degradations.grain(shape, size, rng) / max(1, 3 * size)


def noisy(image: np.ndarray, rng: np.random.Generator, strength: float = 1) -> np.ndarray:
    """Film's grain and a sensor's noise: fine or coarse, grey or coloured, and uneven in brightness."""
    noise = _grain((*image.shape[:2], 1), rng.uniform(0.3, 1.2) * (rng.random() < 0.45), rng)
    if rng.random() < (0.1 if resize.is_grey(image) else 0.7):
        colour = _grain(image.shape, rng.uniform(0.3, 1.5) * (rng.random() < 0.35), rng)
        share = 1.0 if rng.random() < 0.7 else rng.random()
        noise = np.sqrt(1 - share) * noise + np.sqrt(share) * colour
    if rng.random() < 0.3:  # Shot noise grows with the light; after gamma, read noise fills the shadows.
        noise = noise * ((image + np.float32(25)) / 128) ** rng.uniform(-0.5, 0.5)
    level = _between(rng, 1.5, 15) if rng.random() < 0.45 else rng.uniform(10, 40)
    return resize.to_uint8(image + strength * level * noise)


def sharpened(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An unsharp mask, with its halos."""
    mask = ImageFilter.UnsharpMask(_between(rng, 0.5, 2), int(rng.integers(30, 150)), 0)
    return np.asarray(Image.fromarray(image).filter(mask))


def saved(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As JPEG or WebP."""
    codec = rng.choice(list(degradations.CODECS), p=[0.77, 0.15, 0.08]).item()
    quality = rng.integers(10, 45) if rng.random() < 0.35 else rng.integers(45, 96)
    return degradations.compress(image, codec, int(quality), rng)


def enlarged_before(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """It was once smaller, and the noise and blocks that it had then were enlarged with it."""
    (height, width), factor = image.shape[:2], _between(rng, 1.15, 2.5)
    size = max(1, round(width / factor)), max(1, round(height / factor))
    down = int(rng.choice([_FILTERS.HAMMING, _FILTERS.BILINEAR, _FILTERS.BICUBIC, _FILTERS.LANCZOS]))
    small = np.asarray(Image.fromarray(image).resize(size, down))
    for fault, chance in ((functools.partial(noisy, strength=1 / factor), 0.2), (saved, 0.35)):
        small = fault(small, rng) if rng.random() < chance else small
    up = int(rng.choice([_FILTERS.BILINEAR, _FILTERS.BICUBIC, _FILTERS.LANCZOS]))
    return np.asarray(Image.fromarray(small).resize((width, height), up))


def filmed(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The last frame of a short pan that ends on this picture, through a video codec."""
    av = errors.import_extra("av", "video", "The codecs of data.degradation=wild")
    name = rng.choice(list(_ENCODERS), p=[0.6, 0.3, 0.1]).item()
    option, best, worst = _ENCODERS[name]
    (height, width), (top, left) = image.shape[:2], rng.integers(16, size=2).tolist()
    padded = np.pad(image, ((top, -(top + height) % 16), (left, -(left + width) % 16), (0, 0)), "symmetric")

    encoder = av.CodecContext.create(name, "w")
    encoder.height, encoder.width = padded.shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 25), 1
    encoder.options = {option: str(rng.integers(best, worst + 1))}
    if name == "libx264":
        encoder.options["preset"] = "veryfast"
    packets, motion = [], rng.uniform(-2, 2, 2)
    for ago in reversed(range(rng.integers(1, 5))):
        moved = scipy.ndimage.shift(padded, (*(ago * motion), 0), order=1, mode="nearest") if ago else padded
        frame = av.VideoFrame.from_ndarray(moved, "rgb24")
        frame.pts = 4 - ago
        packets += encoder.encode(frame)
    decoder = av.CodecContext.create(encoder.codec.canonical_name, "r")
    decoder.thread_count = 1
    frames = [frame for packet in (*packets, *encoder.encode(None), None) for frame in decoder.decode(packet)]
    flags = av.video.reformatter.Interpolation
    exact = flags.BILINEAR | flags.ACCURATE_RND | flags.FULL_CHR_H_INT  # As our video reader converts.
    rgb = frames[-1].to_ndarray(format="rgb24", interpolation=exact)
    return rgb[top : top + height, left : left + width]


def dithered(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Few tones, as in a GIF, a fax or a printed page: by error diffusion, or against a regular screen."""
    if rng.random() < 0.2:
        palette = Image.fromarray(image).quantize(int(_between(rng, 8, 128)), Image.Quantize.FASTOCTREE)
        return np.asarray(Image.fromarray(image).quantize(palette=palette).convert("RGB"))
    step = 255 / rng.choice([1, 1, 1, 2, 3, 5, 7])
    if rng.random() < 0.45:  # Pillow diffuses to black and white, so it is given each tone's remainder.
        planes = np.moveaxis(resize.to_uint8(image % step / step * 255), 2, 0)
        above = np.dstack([np.asarray(Image.fromarray(plane).convert("1")) for plane in planes])
    else:
        above = image % step / step > _screen(image.shape[:2], rng)[..., None]
    return resize.to_uint8((image // step + above) * step)


def _screen(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Thresholds spread evenly from 0 to 1: Bayer's matrix, or a halftone's dots."""
    y, x = np.indices(shape) + rng.integers(8, size=(2, 1, 1))
    if rng.random() < 0.5:
        bits = range(rng.integers(2, 4))
        order = sum((2 * ((x ^ y) >> bit & 1) + (y >> bit & 1)) / 4 ** (bit + 1) for bit in bits)
        return order + 0.5 / 4 ** len(bits)
    angle, turn = rng.choice([np.pi / 4, 0, rng.random() * np.pi]), 2 * np.pi / rng.uniform(2.5, 5)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    dots = np.cos(turn * along) + np.cos(turn * across)
    return (dots.ravel().argsort().argsort().reshape(shape) + 0.5) / dots.size


def wild(hr: np.ndarray, scale: int, rng: np.random.Generator, video: bool = True) -> np.ndarray:
    """A well shrunk picture, or one with a history drawn afresh, in the order that faults tend to come."""
    if rng.random() < _CLEAN_SHARE:
        name = rng.choice(["area", "bicubic", "lanczos"], p=[0.2, 0.45, 0.35]).item()
        return Degradation(Kernel(name))(hr, scale, rng)
    lr = Degradation(_kernel(rng))(hr, scale, rng)
    if rng.random() < (_GREY_DITHERED_SHARE if resize.is_grey(lr) else _DITHERED_SHARE):
        return dithered(lr, rng)
    for fault, chance in (
        (enlarged_before, 0.15),
        (noisy, 0.36),
        (sharpened, 0.18),
        (filmed, 0.14 * video),
        (saved, 0.55),
        (saved, 0.1),
    ):
        lr = fault(lr, rng) if rng.random() < chance else lr
    return lr
