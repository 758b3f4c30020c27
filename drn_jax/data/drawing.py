"""Draws what photos lack: print, screens, line art, and flat or bright areas."""

import io
import string
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 768  # Of a page, which is four panels.
_PANEL = 768  # A panel is drawn at twice its final size, since Pillow does not smooth shapes.
_LETTERS = "eeeeeeetttttaaaaaooooiiiinnnnssssrrrrhhhllldddccuummffppggwwyybvkxjqz"
Colour = tuple[int, ...]


class _Panel:
    """A light or dark ground, and marks that stand out on it. Sizes are in its own pixels."""

    def __init__(self, fonts: Sequence[bytes], rng: np.random.Generator) -> None:
        self.fonts, self.rng, self.light = fonts, rng, rng.random() < 0.72
        ground = np.array([[self.ground()]], np.uint8)
        if rng.random() < 0.25:  # Shaded, as paper under a lamp is.
            ground = np.clip(ground + rng.integers(-45, 20, (2, 2, 1)), 0, 255).astype(np.uint8)
        self.image = Image.fromarray(ground).resize((_PANEL, _PANEL), Image.Resampling.BILINEAR)
        self.pen = ImageDraw.Draw(self.image)

    def colour(self, low: int, high: int) -> Colour:
        return tuple(self.rng.integers(low, high + 1, 3).tolist())

    def size(self, low: float, high: float) -> int:
        return round(low * (high / low) ** self.rng.random())

    def ground(self) -> Colour:
        if self.rng.random() < 0.4:
            return (255,) * 3 if self.light else (int(self.rng.integers(40)),) * 3
        return self.colour(int(self.rng.choice([140, 215])), 255) if self.light else self.colour(0, 100)

    def ink(self) -> Colour:
        if self.rng.random() < 0.55:
            grey = int(self.rng.integers(70) * (self.rng.random() < 0.6))
            return (grey if self.light else 255 - grey,) * 3
        return self.colour(0, 180) if self.light else self.colour(110, 255)

    def font(self, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
        if not self.fonts:
            return ImageFont.load_default(size)
        return ImageFont.truetype(io.BytesIO(self.fonts[int(self.rng.integers(len(self.fonts)))]), size)

    def words(self, count: int) -> str:
        """Random letters and digits, so that a network learns to read strokes and not to guess words."""
        rng, words = self.rng, []
        for _ in range(count):
            word = "".join(
                rng.choice(list(string.digits if rng.random() < 0.2 else _LETTERS), self.size(1, 9))
            )
            word = rng.choice([word, word.title(), word.upper()], p=[0.72, 0.2, 0.08])
            words.append(word + rng.choice(list(".,.,:;-/%()!?'")) * (rng.random() < 0.2))
        return " ".join(words)

    def box(self, smallest: int, largest: int) -> list[int]:
        left, top = self.rng.integers(-smallest, _PANEL - smallest, 2).tolist()
        return [left, top, left + self.size(smallest, largest), top + self.size(smallest, largest)]

    def print(self) -> None:
        top = 0
        while top < _PANEL:
            size = self.size(52, 110) if self.rng.random() < 0.8 else self.size(26, 300)
            font, ink, leading = self.font(size), self.ink(), round(size * self.rng.uniform(1.05, 1.6))
            for _ in range(self.rng.integers(1, 6)):
                left = int(self.rng.integers(-size, size))
                self.pen.text((left, top), self.words(2400 // size // 3 + 1), ink, font)
                top += leading
            if self.rng.random() < 0.15:
                self.pen.line([0, top, _PANEL, top], ink, self.size(2, 12))
        if self.rng.random() < 0.2:
            angle = self.rng.normal(0, 6) + self.rng.choice([0, 90, -90], p=[0.7, 0.15, 0.15])
            self.image = self.image.rotate(angle, Image.Resampling.BICUBIC, fillcolor=self.ground())

    def screen(self) -> None:
        for _ in range(self.rng.integers(6, 16)):
            self.light, size = self.rng.random() < 0.6, self.size(56, 140)
            left, top, right, _ = self.box(200, 700)
            rows, edge = int(self.rng.integers(1, 4)), self.ink() if self.rng.random() < 0.6 else None
            box = [left, top, right, top + round(size * (1.3 * rows + 0.5))]
            fill = self.ground() if self.rng.random() < 0.7 else self.colour(0, 255)
            self.pen.rounded_rectangle(
                box, int(self.rng.choice([0, 0, 16, 32])), fill, edge, self.size(2, 12)
            )
            font = self.font(size)
            for row in range(rows):
                self.pen.text(
                    (left + size // 3, top + size * (0.2 + 1.3 * row)), self.words(2), self.ink(), font
                )

    def art(self) -> None:
        rng, ink = self.rng, self.ink()
        for _ in range(rng.integers(9) * (rng.random() < 0.75)):
            fill = self.colour(0, 255) if rng.random() < 0.6 else self.ground()
            edge, width = ink if rng.random() < 0.65 else None, self.size(3, 24)
            if rng.random() < 0.55:
                self.pen.ellipse(self.box(30, 600), fill, edge, width)
            else:
                corners = rng.uniform(0, _PANEL, 2) + rng.normal(0, 170, (rng.integers(3, 6), 2))
                self.pen.polygon(corners.ravel().tolist(), fill, edge, width)
        for _ in range(self.size(6, 36)):
            self.stroke(ink if rng.random() < 0.7 else self.ink())

    def stroke(self, ink: Colour) -> None:
        """A curve, even or tapered as by a brush, and sometimes repeated as hatching."""
        rng, t = self.rng, np.linspace(0, 1, 49)[:, None]
        a, b, c, d = rng.uniform(0, _PANEL, 2) + rng.normal(0, self.size(40, 400), (4, 2))
        if rng.random() < 0.25:
            b, c = a, d
        points = (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d
        width = self.size(3, 36)
        widths = width * (np.sin(np.pi * t[:, 0]) ** 0.7 if rng.random() < 0.35 else np.ones(len(t)))
        gap = rng.normal(0, 14 + 2 * width, 2)
        for i in range(rng.integers(3, 10) if rng.random() < 0.12 else 1):
            moved = points + i * gap
            for start, stop, w in zip(moved, moved[1:], widths, strict=False):
                self.pen.line([*start, *stop], ink, max(1, round(w)))
                self.pen.circle(stop.tolist(), max(w / 2 - 0.5, 0), ink)


KINDS = {"text": _Panel.print, "screen": _Panel.screen, "drawing": _Panel.art}


def panel(fonts: Sequence[bytes], rng: np.random.Generator, kind: str | None = None) -> np.ndarray:
    """A quarter of a page, of one of the KINDS."""
    made = _Panel(fonts, rng)
    KINDS[kind or rng.choice(list(KINDS), p=[0.5, 0.2, 0.3])](made)
    image = made.image.reduce(2)
    return np.asarray(image.convert("L").convert("RGB") if rng.random() < 0.15 else image)


def page(seed: int, fonts: Sequence[bytes] = ()) -> np.ndarray:
    """uint8 [SIDE, SIDE, 3]. `fonts` are font files; without any, Pillow's own face is used."""
    rng = np.random.default_rng([seed, 2])
    panels = [panel(fonts, rng) for _ in range(4)]
    return np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])])
