"""Ways to make an LR picture from an HR one: the benchmarks', and a family like real life's."""

import dataclasses
import functools
import io
from collections.abc import Callable

import numpy as np
import scipy
from PIL import Image

from drn_jax.imaging import resize

# (uint8 HR whose sides the scale divides, scale, random numbers) to uint8 LR.
Degrade = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
RADIUS = 4  # No kernel reaches further than this many LR pixels beyond its own.


def nearest(hr: np.ndarray, scale: int) -> np.ndarray:
    return hr[scale // 2 :: scale, scale // 2 :: scale]


def bd(hr: np.ndarray, scale: int) -> np.ndarray:
    """Gaussian blur of σ = 1.6 HR pixels, sampled at the centre of each cell."""
    taps = 7 if scale % 2 else 12
    weights = np.exp(-0.5 * ((np.arange(taps) - (taps - 1) / 2) / 1.6) ** 2)
    image = hr.astype(np.float64)
    for _ in range(2):
        image = scipy.ndimage.correlate1d(image, weights / weights.sum(), axis=0, mode="nearest")
        image = image[scale // 2 :: scale].swapaxes(0, 1)
    return resize.in_type_of(image, hr)


def _recompress(image: np.ndarray, codec: str, quality: int) -> np.ndarray:
    """Through Pillow, which takes a tenth of libvips's time on a picture as small as a crop."""
    Image.fromarray(image).save(saved := io.BytesIO(), quality=quality, **CODECS[codec])
    return np.asarray(Image.open(saved))


def jpeg(hr: np.ndarray, scale: int) -> np.ndarray:
    """Bicubic, and then JPEG as most programs save it."""
    return _recompress(resize.shrink(hr, scale), "JPEG", 75)


BENCHMARK = {"bicubic": resize.shrink, "nearest": nearest, "bd": bd, "jpeg": jpeg}

# Each resampling filter, as a function of the distance in LR pixels.
FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "point": lambda x: np.isclose(np.abs(x), np.abs(x).min()) * 1.0,
    "area": lambda x: (np.abs(x) < 0.5) * 1.0,
    "bilinear": lambda x: np.maximum(1 - np.abs(x), 0),
    "bicubic": resize.cubic,
    "lanczos": lambda x: np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3),
}
CODECS: dict[str, dict] = {
    "JPEG": {"format": "JPEG", "subsampling": "4:2:0"},
    "JPEG 4:4:4": {"format": "JPEG", "subsampling": "4:4:4"},
    "video": {"format": "WEBP", "method": 0},  # A lossy WebP file is a key frame of VP8 video.
}


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A resampling filter after a Gaussian blur, whose σ along and across `angle` are in LR pixels."""

    filter: str = "bicubic"
    along: float = 0.0
    across: float = 0.0
    angle: float = 0.0  # Degrees, clockwise from horizontal.
    sharpening: float = 0.0  # The amount of an unsharp mask on the LR picture; 1 is 100%.
    halo: float = 1.0  # That mask's σ, in LR pixels.

    @functools.lru_cache(maxsize=1024)  # noqa: B019 - small values, shared by many examples
    def weights(self, scale: int) -> np.ndarray:
        """Over the HR pixels of 2·RADIUS + 1 cells each way. They sum to 1."""
        side = (2 * RADIUS + 1) * scale
        x = (np.arange(side) - (side - 1) / 2) / scale
        weights = np.outer(*[FILTERS[self.filter](x)] * 2)
        if self.along and self.filter == "point":
            weights = self._gaussian(x)
        elif self.along:
            blur = self._gaussian(np.arange(-3 * scale, 3 * scale + 1) / scale)
            weights = scipy.signal.fftconvolve(weights, blur, mode="same")
        if self.sharpening:
            comb = np.zeros(2 * RADIUS * scale + 1)
            comb[::scale] = self.mask()
            blurred = scipy.signal.fftconvolve(weights, np.outer(comb, comb), mode="same")
            weights = weights + self.sharpening * (weights - blurred)
        return (weights / weights.sum()).astype(np.float32)

    def mask(self) -> np.ndarray:
        """The unsharp mask's blur, over LR pixels -RADIUS … RADIUS."""
        taps = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / self.halo) ** 2)
        return taps / taps.sum()

    def _gaussian(self, x: np.ndarray) -> np.ndarray:
        cos, sin, y = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle)), x[:, None]
        along, across = (cos * x + sin * y) / self.along, (cos * y - sin * x) / self.across
        return np.exp(-0.5 * (along**2 + across**2))

    def __str__(self) -> str:
        name = "point sampling" if self.filter == "point" else f"{self.filter} shrinking"
        if self.along:
            name += f" after a blur of σ {self.along:.2f}"
        if self.along != self.across:
            name += f" × {self.across:.2f} at {self.angle:.0f}°"
        return name + f", sharpened by {self.sharpening:.0%} at σ {self.halo:.1f}" * bool(self.sharpening)


def _sample(hr: np.ndarray, weights: np.ndarray, scale: int) -> np.ndarray:
    """Correlates and keeps one value a cell: one matrix product, then a sum of shifted planes."""
    taps = 2 * RADIUS + 1
    height, width = hr.shape[0] // scale, hr.shape[1] // scale
    cells = hr.reshape(height, scale, width, scale, 3).transpose(1, 3, 0, 2, 4)
    cells = np.ascontiguousarray(cells, np.float32).reshape(scale**2, -1)
    kernel = weights.reshape(taps, scale, taps, scale).swapaxes(1, 2).reshape(taps**2, -1)
    planes = (kernel @ cells).reshape(taps, taps, height, width, 3)
    rows, columns = (
        np.clip(np.arange(n) + np.arange(taps)[:, None] - RADIUS, 0, n - 1) for n in (height, width)
    )
    planes = functools.reduce(np.add, (planes[i].take(rows[i], axis=1) for i in range(taps)))
    return functools.reduce(np.add, (planes[j].take(columns[j], axis=1) for j in range(taps)))


def grain(shape: tuple[int, ...], size: float, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise of σ 1, in clumps as if blurred by a σ of `size` pixels."""
    noise = rng.normal(size=shape)
    if size:
        noise = scipy.ndimage.gaussian_filter(noise, (size, size, 0))
        noise /= noise.std() or 1
    return noise


def compress(lr: np.ndarray, codec: str, quality: int, rng: np.random.Generator) -> np.ndarray:
    top, left = rng.integers(16, size=2).tolist()  # Moves the codec's grid, or P would learn its place.
    lr = np.pad(lr, ((top, 0), (left, 0), (0, 0)), mode="symmetric")
    return _recompress(lr, codec, quality)[top:, left:]


@dataclasses.dataclass(frozen=True)
class Degradation:
    """A kernel, then Gaussian noise, then compression. At the border, whole cells repeat."""

    kernel: Kernel = Kernel()
    noise: float = 0.0  # σ in grey levels.
    grey_noise: bool = False  # The same in the three channels.
    codec: str = ""  # One of CODECS.
    quality: int = 100
    grain: float = 0.0  # The size of the noise's clumps, as a σ in LR pixels.

    def __call__(self, hr: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
        if self.kernel == Kernel("point"):
            # No pixel is at an even cell's centre, and LR pictures cannot tell which neighbour was taken.
            top, left = rng.integers((scale - 1) // 2, scale // 2 + 1, size=2).tolist()
            lr = hr[top::scale, left::scale]
        else:
            lr = _sample(hr, self.kernel.weights(scale), scale)
        if self.noise:
            lr = lr + self.noise * grain((*lr.shape[:2], 1 if self.grey_noise else 3), self.grain, rng)
        lr = resize.to_uint8(lr.astype(np.float32))
        return compress(lr, self.codec, self.quality, rng) if self.codec else lr


def mild(hr: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Drawn afresh: what one camera or one export does. `damage.wild` goes further."""
    kernel = Kernel(rng.choice(list(FILTERS), p=[0.35, 0.15, 0.05, 0.35, 0.1]).item())
    if rng.random() < 0.5:
        along = round(rng.uniform(0.15, 0.6), 2)
        across = along if rng.random() < 0.6 else along / 2
        kernel = Kernel(kernel.filter, along, across, 30.0 * rng.integers(6) * (along != across))
    return Degradation(
        kernel,
        noise=rng.uniform(1, 10) if rng.random() < 0.25 else 0.0,
        grey_noise=rng.random() < 0.4,
        codec=rng.choice(["", "JPEG", "video"], p=[0.55, 0.35, 0.1]).item(),
        quality=int(rng.integers(50, 96)),
    )(hr, scale, rng)
