"""The pages that benchmarks/photos.py draws for its set, each from a seed."""

import colorsys
import pathlib
from collections.abc import Sequence

import numpy as np
import pyvips
from PIL import Image, ImageDraw

_TINTS_SIDE, _CARTOON_SIDE = 1024, 640


def tints(seed: int) -> Image.Image:
    """Bright flat colours that meet without an outline. Some have dots coarse enough to be kept."""
    rng = np.random.default_rng(seed)
    pen = ImageDraw.Draw(page := Image.new("RGB", (_TINTS_SIDE, _TINTS_SIDE), "white"))

    def colour() -> tuple[int, ...]:
        return tuple(np.where(rng.random(3) < 0.7, 255 * rng.integers(2, size=3), rng.integers(256, size=3)))

    for _ in range(60):
        corner = rng.integers(-150, _TINTS_SIDE, 2)
        box = [*corner, *(corner + rng.integers(80, 450, 2))]
        (pen.rectangle if rng.random() < 0.6 else pen.ellipse)(box, colour())
        if rng.random() < 0.15:
            period, ink = int(rng.integers(32, 64)), colour()
            radius = period * rng.uniform(0.12, 0.35)
            for row, y in enumerate(range(box[1], box[3], period // 2)):
                for x in range(box[0] + row % 2 * period // 2, box[2], period):
                    pen.circle((x, y), radius, ink)
    return page.reduce(2)


def _css(colour: np.ndarray) -> str:
    return "#" + bytes(colour.clip(0, 255).astype(np.uint8)).hex()


def _points(*points: np.ndarray) -> str:
    return " ".join(f"{value:.1f}" for value in np.ravel(points))


def _outline(rng: np.random.Generator, centre: np.ndarray, size: float) -> str:
    """An SVG path: round like a face, or pointed like a lock of hair."""
    count = rng.integers(3, 8)
    angles = 2 * np.pi * (np.arange(count) + rng.uniform(-0.4, 0.4, count)) / count
    around = (np.cos(angles) + 1j * np.sin(angles) * rng.uniform(0.15, 1)) * rng.uniform(0.4, 1, count)
    corners = centre + size * (around * np.exp(2j * np.pi * rng.random())).view(float).reshape(-1, 2)
    middles = (corners + np.roll(corners, -1, axis=0)) / 2
    if rng.random() < 0.5:
        corners, middles = middles + rng.normal(0, size / 7, middles.shape), np.roll(corners, -1, axis=0)
    return f"M {_points(middles[-1])} Q {_points(*np.hstack([corners, middles]))} Z"


def _cel(rng: np.random.Generator) -> str:
    """An SVG of shapes as animators paint them: a few colours, each with its shadow, in thin ink."""
    tones = rng.uniform((0, 0, 0.15), (1, 0.85, 1.3), (5, 3)).clip(0, 1)
    tones[0] = rng.uniform((0.02, 0.08, 0.7), (0.12, 0.45, 1))  # Skin.
    palette = 255 * np.array([colorsys.hsv_to_rgb(*tone) for tone in tones])
    pen, darkness = 1.5 * 4 ** rng.random(), rng.uniform(0, 0.55) * (rng.random() < 0.7)
    parts = [f'<rect width="100%" height="100%" fill="{_css(palette[-1])}"/>']
    for i, size in enumerate(np.sort(25 * 18 ** rng.random(rng.integers(25, 60)))[::-1]):
        colour, centre = rng.choice(palette), rng.uniform(0, _CARTOON_SIDE, 2)
        path, ink = _outline(rng, centre, size), _css(colour * darkness)
        far = colour * rng.uniform(0.7, 1.2) if rng.random() < 0.4 else colour
        shadow = _outline(rng, centre + rng.normal(0, size / 3, 2), size)
        start, bend, stop = centre + rng.normal(0, size / 2, (3, 2))
        crease = f"M {_points(start)} Q {_points(bend, stop, bend + rng.normal(0, 2 * pen, 2), start)}"
        parts.append(
            f'<linearGradient id="g{i}" gradientTransform="rotate({rng.uniform(0, 90)})">'
            f'<stop stop-color="{_css(colour)}"/><stop offset="1" stop-color="{_css(far)}"/></linearGradient>'
            f'<clipPath id="c{i}"><path d="{path}"/></clipPath><path d="{path}" fill="url(#g{i})"/>'
            f'<g clip-path="url(#c{i})"><path d="{shadow}" fill="{_css(colour * rng.uniform(0.6, 0.9))}"/>'
            f'<path d="{crease}" fill="{ink}"/></g><path d="{path}" fill="none" stroke="{ink}" '
            f'stroke-width="{pen * rng.uniform(0.7, 1.4) * (rng.random() < 0.85)}"/>'
        )
    return f'<svg width="{_CARTOON_SIDE}" height="{_CARTOON_SIDE}">{"".join(parts)}</svg>'


def cartoon(seed: int, clip_art: Sequence[pathlib.Path]) -> Image.Image:
    """Up to five of the SVG files in `clip_art`, on painted shapes."""
    rng = np.random.default_rng([seed, 1])
    page = Image.fromarray(pyvips.Image.svgload_buffer(_cel(rng).encode()).numpy()).convert("RGB")
    for i in rng.integers(len(clip_art), size=rng.integers(6)):
        figure = pyvips.Image.thumbnail(clip_art[i], int(rng.integers(250, 800)))
        figure = Image.fromarray(figure.numpy())
        corner = rng.integers(_CARTOON_SIDE, size=2) - np.array(figure.size) // 2
        page.paste(figure, tuple(corner), figure)
    return page
