"""Trains the degradation estimator on synthetic pairs.

python -m drn_jax.adaptation.train_estimator PHOTOS --output=drn_jax/adaptation/estimator.safetensors
"""

import argparse
import collections
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
import tqdm
from flax import traverse_util

from drn_jax import runtime, storage
from drn_jax.adaptation import family
from drn_jax.adaptation.estimator import GROUP, PATCH, Estimator, Reading
from drn_jax.data import sources
from drn_jax.imaging import resize
from drn_jax.models.drn import Params

_CELL = PATCH + 6  # A patch, with room for the kernel and for shifts.
_GROUPS, _FRESH = (8, 3)  # In a batch, and how many of them are new: degrading costs more than learning.
_REMEMBERED = 3000
_SQUARED_ERROR = np.array([400] * 8 + [50, 0, 0])


class Example(NamedTuple):
    patches: np.ndarray
    stages: np.ndarray
    values: np.ndarray
    known: np.ndarray  # Which values apply: there is no quality without a codec.
    noise: np.ndarray
    codec: np.ndarray


def _example(photos: Sequence[np.ndarray], rng: np.random.Generator) -> Example:
    """One degradation of a column of crops, which is quicker than degrading each."""
    stages, made = int(rng.choice([1, 2, 3], p=[0.15, 0.4, 0.45])), family.draw(rng)
    side, crops = _CELL << stages, []
    for index in rng.integers(len(photos), size=GROUP):
        top, left = rng.integers(np.array(photos[index].shape[:2]) - side + 1)
        crops.append(photos[index][top : top + side, left : left + side][:: rng.choice([-1, 1])])
    patches = made(np.concatenate(crops), 2**stages, rng).reshape(GROUP, _CELL, _CELL, 3)
    values = [*family.response(made.kernel), np.log(made.noise or 1), family.roughness(made.quality)]
    known = [True] * 9 + [made.noise > 0, made.codec != ""]
    kinds = (made.noise > 0) * (1 + made.grey_noise), family.CODEC_NAMES.index(made.codec)
    return Example(*map(np.array, (patches, stages, values, known, *kinds)))


def _shifted(example: Example, rng: np.random.Generator) -> Example:
    """And flipped, which turns a kernel's diagonal slant around."""
    (top, left), (down, across) = rng.integers(1, 6, size=2), rng.choice([-1, 1], size=2)
    patches = example.patches[:, top : top + PATCH, left : left + PATCH][:, ::down, ::across]
    values = example.values.copy()
    values[[2, 6]] *= down * across
    return example._replace(patches=patches, values=values)


def _surprise(reading: Reading, truth: Example) -> jax.Array:
    """The negative log-likelihood, with Laplace's tails for the values."""
    values = jnp.abs(reading.mean - truth.values) / reading.spread + jnp.log(reading.spread)
    # Most kernels have no slant. Without this term, it pays to say "none, but unsure" of all.
    values += _SQUARED_ERROR * (reading.mean - truth.values) ** 2
    kinds = ((reading.noise_logits, truth.noise), (reading.codec_logits, truth.codec))
    choices = sum(-(jax.nn.log_softmax(x) * jax.nn.one_hot(k, x.shape[-1])).sum(axis=-1) for x, k in kinds)
    return ((truth.known * values).sum(axis=-1) + 2 * choices).mean()


def train(photos: Sequence[np.ndarray], steps: int, seed: int = 0) -> Params:
    rng, model = np.random.default_rng(seed), Estimator()
    photos = [np.ascontiguousarray(resize.turn(photo, way)) for photo in photos for way in (0, 2, 4)]
    memory = collections.deque((_example(photos, rng) for _ in range(_GROUPS)), _REMEMBERED)
    params = jax.jit(model.init)(
        jax.random.key(seed), memory[0].patches[None, :, :PATCH, :PATCH], np.ones(1, int)
    )["params"]

    def matrix(x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        hidden = x.ndim > 1 and x.shape[-1] >= 32
        return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1) if hidden else None

    rate = optax.linear_schedule(4e-3, 0, steps - steps // 4, steps // 4)
    matrices = jax.tree.map(matrix, params)
    muon = optax.contrib.muon(
        rate, weight_decay=0.1, consistent_rms=0.2, muon_weight_dimension_numbers=lambda _: matrices
    )
    optimizer = optax.chain(optax.clip_by_global_norm(30), muon)

    def loss(params: Params, batch: Example) -> tuple[jax.Array, jax.Array]:
        together, alone = model.apply({"params": params}, batch.patches, batch.stages)
        main = _surprise(together, batch)  # type: ignore[arg-type]
        return main + _surprise(alone, jax.tree.map(lambda x: x[:, None], batch)), main  # type: ignore[arg-type]

    @jax.jit
    def step(params: Params, state: optax.OptState, batch: Example) -> tuple:
        grads, main = jax.grad(loss, has_aux=True)(params, batch)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, main

    state, recent = optimizer.init(params), collections.deque[float](maxlen=200)
    for _ in (bar := tqdm.trange(steps, mininterval=5)):
        memory.extend(_example(photos, rng) for _ in range(_FRESH))
        chosen = [_shifted(memory[i], rng) for i in rng.integers(len(memory), size=_GROUPS)]
        params, state, main = step(params, state, jax.tree.map(lambda *x: np.stack(x), *chosen))
        recent.append(float(main))
        bar.set_postfix_str(f"loss {np.mean(recent):.2f}", refresh=False)
    return params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help=f"a folder of sharp pictures of {8 * _CELL} pixels a side or more")
    parser.add_argument("--steps", type=int, default=3500)
    parser.add_argument("--output", required=True)
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    params = train([entry.read().rgb() for entry in sources.folder(flags.photos)], flags.steps)
    tensors = {k: np.asarray(v, np.float16) for k, v in traverse_util.flatten_dict(params, sep="/").items()}
    storage.write(flags.output, safetensors.numpy.save(tensors))


if __name__ == "__main__":
    main()
