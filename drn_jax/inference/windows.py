"""Chooses the size that a picture is padded to, so that neither padding nor compiling takes the time."""

import math

from drn_jax import runtime

Size = tuple[int, ...]
FREE = 6  # On CPU, so many sizes run as they are before any is padded.
_PIXELS_A_PROGRAM = 1_500_000  # Work that pays for compiling another, several times over.
_LEAST_SIDE = 512  # On an accelerator, where a smaller window saves no time.


def _rounded(size: Size, steps: int) -> Size:
    """Each side up to a multiple of 16 on a ladder with so many `steps` to each doubling."""
    return tuple(16 * math.ceil(2 ** (math.ceil(steps * math.log2(max(n, 32))) / steps) / 16) for n in size)


class Windows:
    """Remembers what has been compiled, and compiles a closer fit only when enough work has been done."""

    def __init__(self) -> None:
        self._exact: set[Size] = set()
        self._padded: set[Size] = set()
        self._pixels = 0
        self._recent: tuple[Size, ...] = ()

    def as_it_is(self, size: Size) -> bool:
        """Whether to run at this very size: one of the first few, or on CPU its third in a row."""
        if len(self._exact) < (FREE if runtime.on_cpu() else 1) or (
            self._recent == (size, size) and runtime.on_cpu()
        ):
            self._exact.add(size)
        self._recent = (*self._recent[-1:], size)
        self._pixels += math.prod(size)
        return size in self._exact

    def holding(self, size: Size, most_pixels: float) -> Size:
        """A window for `size`, of at most `most_pixels` unless it is that size itself."""
        if not runtime.on_cpu():  # There, compiling takes as long as hundreds of pictures.
            side = max(_LEAST_SIDE, *_rounded(size, 1))
            fitting = (
                w for w in ((side, side), _rounded(size, 1), _rounded(size, 2)) if math.prod(w) <= most_pixels
            )
            return next(fitting, size)
        close, loose = _rounded(size, 2), _rounded(size, 1)
        earned = len(self._padded) < self._pixels / _PIXELS_A_PROGRAM
        compiled = sorted((w for w in self._padded if w[0] >= size[0] and w[1] >= size[1]), key=math.prod)
        if compiled and math.prod(compiled[0]) <= (1.5 if earned else 4) * max(math.prod(close), 128 * 128):
            return compiled[0]
        window = next((w for w in (close if earned else loose, close) if math.prod(w) <= most_pixels), size)
        self._padded.add(window)
        return window
