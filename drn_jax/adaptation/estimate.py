"""From the estimator's reading of LR pictures to a range of degradations that could have made them."""

import collections
import dataclasses
import functools
import json
from collections.abc import Sequence

import jax
import numpy as np
import scipy

from drn_jax.adaptation import estimator, family
from drn_jax.adaptation.estimator import GROUP, PATCH, Reading
from drn_jax.adaptation.family import RESPONSES
from drn_jax.imaging import figures, resize
from drn_jax.imaging.degradations import Degradation, Kernel

_MOST_PATCHES = 512
_CANDIDATES, _DRAWS = 20_000, 200


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Equally likely degradations. As a `Degrade`, it uses another for each example."""

    draws: tuple[Degradation, ...]

    def __call__(self, hr: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
        return self.draws[rng.integers(len(self.draws))](hr, scale, rng)

    def to_json(self) -> str:
        return json.dumps([dataclasses.asdict(draw) for draw in self.draws])

    @classmethod
    def from_json(cls, text: str) -> Estimate:
        return cls(
            tuple(Degradation(**draw | {"kernel": Kernel(**draw["kernel"])}) for draw in json.loads(text))
        )

    def __str__(self) -> str:
        def span(values: Sequence[float], form: str) -> str:
            return "{:{f}} ({:{f}} to {:{f}})".format(*np.percentile(values, [50, 10, 90]), f=form)

        def share(count: int) -> str:
            return f"{count / len(self.draws):.0%}"

        responses = np.array([family.response(draw.kernel) for draw in self.draws])
        typical = self.draws[np.abs(responses - np.median(responses, axis=0)).sum(axis=1).argmin()].kernel
        noisy = [draw.noise for draw in self.draws if draw.noise]
        codec, votes = collections.Counter(draw.codec for draw in self.draws).most_common(1)[0]
        qualities = [draw.quality for draw in self.draws if draw.codec == codec]
        noise = f"none ({share(len(self.draws) - len(noisy))} likely)"
        if 2 * len(noisy) > len(self.draws):
            noise = f"σ {span(noisy, '.1f')} grey levels ({share(len(noisy))} likely)"
            if (grain := np.median([draw.grain for draw in self.draws])) > 0.3:  # Finer looks like none.
                noise += f", in grains of σ {grain:.1f}"
        compression = f"{codec} of quality {span(qualities, '.0f')}" if codec else "none"
        return (
            f"Kernel:      like {typical}\n"
            f"Sharpness:   {span(list(responses[:, 4]), '.2f')} of the finest detail gets through; "
            f"with bicubic, {family.response(Kernel())[4]:.2f}\n"
            f"Noise:       {noise}\n"
            f"Compression: {compression} ({share(votes)} likely)"
        )

    def picture(self, scale: int) -> np.ndarray:
        """The mean kernel beside bicubic's, over 7×7 LR pixels. Red is positive and blue negative."""

        def drawn(weights: np.ndarray) -> np.ndarray:
            level = weights[scale:-scale, scale:-scale, None] / np.abs(weights).max()
            fade = np.where(level > 0, [0, 1, 1], [1, 1, 0]) * np.abs(level) ** 0.6
            return resize.repeat(resize.to_uint8(240 * (1 - fade)), 32 // scale)

        mean = np.mean([draw.kernel.weights(scale) for draw in self.draws], axis=0)
        return figures.row({"estimated kernel": drawn(mean), "bicubic": drawn(Kernel().weights(scale))})


def _patches(pictures: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Patches spread over the pictures, and how many would fit without overlapping."""
    large = [picture for picture in pictures if min(picture.shape[:2]) >= PATCH]
    large = large or [
        np.pad(p, [(0, max(0, PATCH - n)) for n in p.shape[:2]] + [(0, 0)], "reflect") for p in pictures
    ]
    rng, patches = np.random.default_rng(0), []
    for picture in (large[i * len(large) // _MOST_PATCHES] for i in range(_MOST_PATCHES)):
        top, left = rng.integers(np.array(picture.shape[:2]) - PATCH + 1)
        patches.append(picture[top : top + PATCH, left : left + PATCH])
    return np.stack(patches), sum(p.shape[0] * p.shape[1] for p in pictures) / PATCH**2


@functools.cache
def _candidates() -> tuple[list[Kernel], np.ndarray]:
    rng = np.random.default_rng(0)
    kernels = [family.draw_kernel(rng) for _ in range(_CANDIDATES)]
    return kernels, np.array(list(map(functools.cache(family.response), kernels)))


@jax.jit
def _read(params: dict, patches: jax.Array, stages: jax.Array) -> Reading:
    return estimator.pool(params, estimator.describe(params, patches, stages))


def estimate(pictures: Sequence[np.ndarray], scale: int) -> Estimate:
    """Sees the LR pictures and the scale, and nothing else."""
    patches, count = _patches(pictures)
    reading = jax.device_get(_read(estimator.shipped(), patches, np.array(round(np.log2(scale)))))
    # Fewer patches make a reading less sure. More do not make it surer: what they share misleads all.
    evidence = np.clip(np.sqrt(count / GROUP), 0.3, 1)
    mean, spread = reading.mean.astype(float), reading.spread / evidence
    kernels, responses = _candidates()
    rng = np.random.default_rng(0)

    def pick(logits: np.ndarray) -> np.ndarray:
        return rng.choice(len(logits), _DRAWS, p=scipy.special.softmax(logits.astype(float)))

    kernel = pick(-(np.abs(responses - mean[:RESPONSES]) / spread[:RESPONSES]).sum(axis=1))
    noise, codec = pick(evidence * reading.noise_logits), pick(evidence * reading.codec_logits)
    log_noise, roughness, grain = rng.laplace(mean[RESPONSES:], spread[RESPONSES:], (_DRAWS, 3)).T
    return Estimate(
        tuple(
            Degradation(
                kernels[kernel[i]],
                noise=float(min(np.exp(log_noise[i]), 60)) if noise[i] else 0.0,
                grey_noise=bool(noise[i] == 2),
                codec=family.CODEC_NAMES[codec[i]],
                quality=int(family.quality_of(roughness[i])) if codec[i] else 100,
                grain=float(np.clip(grain[i], 0, family.COARSEST_GRAIN)),
            )
            for i in range(_DRAWS)
        )
    )
