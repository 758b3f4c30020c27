"""Trains the degradation estimator on synthetic pairs.

python -m drn_jax.adaptation.train_estimator PHOTOS --output=drn_jax/adaptation/estimator.safetensors
"""

import argparse
import collections
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
from flax import traverse_util

from drn_jax import progress, runtime, storage
from drn_jax.adaptation import family
from drn_jax.adaptation.estimator import GROUP, PATCH, Describe, Pool, Read, Reading, describe, pool
from drn_jax.data import sources
from drn_jax.imaging import resize
from drn_jax.models.model import Params

_CELL = PATCH + 6  # A patch, with room for the kernel and for shifts.
_GROUPS, _FRESH = (8, 3)  # In a batch, and how many of them are new: degrading costs more than learning.
_SMALL_GROUP, _REMEMBERED = 16, 3000
_SQUARED_ERROR = np.array([400] * 8 + [50, 400, 0, 0, 0])


class Example(NamedTuple):
    patches: np.ndarray  # Or their features.
    stages: np.ndarray
    values: np.ndarray
    known: np.ndarray  # Which values apply: there is no quality without a codec.
    noise: np.ndarray
    codec: np.ndarray


def _example(photos: Sequence[np.ndarray], count: int, rng: np.random.Generator) -> Example:
    """One degradation of a column of crops, which is quicker than degrading each."""
    stages, made = int(rng.choice([1, 2, 3], p=[0.15, 0.4, 0.45])), family.draw(rng)
    side, crops = _CELL << stages, []
    for index in rng.integers(len(photos), size=count).tolist():
        top, left = rng.integers(np.array(photos[index].shape[:2]) - side + 1, size=2)
        crops.append(photos[index][top : top + side, left : left + side][:: rng.choice([-1, 1])])
    patches = made(np.concatenate(crops), 2**stages, rng).reshape(count, _CELL, _CELL, 3)
    values = [
        *family.response(made.kernel),
        np.log(made.noise or 1),
        family.roughness(made.quality),
        made.grain,
    ]
    known = [True] * family.RESPONSES + [made.noise > 0, made.codec != "", made.noise > 0]
    kinds = (made.noise > 0) * (1 + made.grey_noise), family.CODEC_NAMES.index(made.codec)
    return Example(*map(np.array, (patches, stages, values, known, *kinds)))


def _shifted(example: Example, rng: np.random.Generator, slant: int = 0) -> Example:
    """And flipped, which keeps (1) or mirrors (-1) a kernel's diagonal `slant`; 0 leaves it to chance."""
    (top, left), (down, across) = rng.integers(1, 6, size=2), rng.choice([-1, 1], size=2)
    across = slant * down or across
    patches = example.patches[:, top : top + PATCH, left : left + PATCH][:, ::down, ::across]
    values = example.values.copy()
    values[[2, 6]] *= down * across
    return example._replace(patches=patches, values=values)


def _surprise(reading: Reading, labels: Example) -> jax.Array:
    """The negative log-likelihood, with Laplace's tails for the values."""
    values = jnp.abs(reading.mean - labels.values) / reading.spread + jnp.log(reading.spread)
    # Most kernels have no slant. Without this term, it pays to say "none, but unsure" of all.
    values += _SQUARED_ERROR * (reading.mean - labels.values) ** 2
    kinds = ((reading.noise_logits, labels.noise), (reading.codec_logits, labels.codec))
    choices = sum(-(jax.nn.log_softmax(x) * jax.nn.one_hot(k, x.shape[-1])).sum(axis=-1) for x, k in kinds)
    return ((labels.known * values).sum(axis=-1) + 2 * choices).mean()


def _stack(examples: Sequence[Example]) -> Example:
    return jax.tree.map(lambda *x: np.stack(x), *examples)


def _descend(
    loss: Callable, params: Params, optimizer: optax.GradientTransformation, batches: Iterable[Example]
) -> Params:
    @jax.jit
    def step(params: Params, state: optax.OptState, batch: Example) -> tuple:
        updates, state = optimizer.update(jax.grad(loss)(params, batch), state, params)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for batch in batches:
        params, state = jax.block_until_ready(step(params, state, batch))
    return params


def learn(photos: Sequence[np.ndarray], steps: int, rng: np.random.Generator) -> Params:
    """Trains the whole network on small groups, and on single patches, which speeds it up."""
    memory = collections.deque((_example(photos, _SMALL_GROUP, rng) for _ in range(_GROUPS)), _REMEMBERED)
    keys, features = jax.random.split(jax.random.key(0), 3), np.zeros((1, 96))
    params = {
        "describe": Describe().init(keys[0], np.zeros((1, PATCH, PATCH, 3)), np.ones(1, int))["params"],
        "pool": Pool().init(keys[1], features)["params"],
        "alone": Read().init(keys[2], features)["params"],
    }

    def matrix(x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        hidden = x.ndim > 1 and x.shape[-1] >= 32
        return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1) if hidden else None

    def loss(params: Params, batch: Example) -> jax.Array:
        features = describe(params, batch.patches, batch.stages[:, None])  # type: ignore[arg-type]
        alone = Read().apply({"params": params["alone"]}, jax.nn.gelu(features))
        each = jax.tree.map(lambda x: x[:, None], batch)
        return _surprise(pool(params, features), batch) + _surprise(alone, each)  # type: ignore[arg-type]

    def batch() -> Example:
        memory.extend(_example(photos, _SMALL_GROUP, rng) for _ in range(_FRESH))
        return _stack([_shifted(memory[i], rng) for i in rng.integers(len(memory), size=_GROUPS)])

    rate, matrices = (
        optax.linear_schedule(4e-3, 0, steps - steps // 4, steps // 4),
        jax.tree.map(matrix, params),
    )
    muon = optax.contrib.muon(
        rate, weight_decay=0.1, consistent_rms=0.2, muon_weight_dimension_numbers=lambda _: matrices
    )
    optimizer = optax.chain(optax.clip_by_global_norm(30), muon)
    params = _descend(
        loss, params, optimizer, (batch() for _ in progress.bar(range(steps), "Learning", "step"))
    )
    return {name: params[name] for name in ("describe", "pool")}


def calibrate(params: Params, photos: Sequence[np.ndarray], count: int, rng: np.random.Generator) -> Params:
    """Refits the pooling on large groups. What is learnt on small ones hedges towards the commonest kernels.

    Each group comes from a run of neighbouring photos, which are alike as one user's pictures are.
    """
    described, known = jax.jit(describe), []
    for _ in progress.bar(range(count), "Calibrating", "set"):
        first = int(rng.integers(max(1, len(photos) - 2 * GROUP)))
        example = _example(photos[first : first + 2 * GROUP], GROUP, rng)
        for one in (_shifted(example, rng, way) for way in (1, -1)):
            known.append(one._replace(patches=np.asarray(described(params, one.patches, one.stages))))

    def loss(params: Params, batch: Example) -> jax.Array:
        return _surprise(pool(params, batch.patches), batch)  # type: ignore[arg-type]

    batches = (_stack([known[i] for i in rng.integers(len(known), size=64)]) for _ in range(count // 2))
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-3, count // 2))
    return params | _descend(loss, {"pool": params["pool"]}, optimizer, batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help=f"sources of sharp pictures of {8 * _CELL} pixels a side or more")
    parser.add_argument("--steps", type=int, default=3500)
    parser.add_argument("--groups", type=int, default=1600, help="to calibrate on")
    parser.add_argument("--output", required=True)
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    photos = [entry.read().rgb() for entry in sources.resolve(flags.photos, 1)]
    photos = [np.ascontiguousarray(resize.turn(photo, way)) for photo in photos for way in (0, 2, 4)]
    rng = np.random.default_rng(0)
    params = calibrate(learn(photos, flags.steps, rng), photos, flags.groups, rng)
    tensors = {k: np.asarray(v, np.float16) for k, v in traverse_util.flatten_dict(params, sep="/").items()}
    storage.write(flags.output, safetensors.numpy.save(tensors))


if __name__ == "__main__":
    main()
