"""The state of a run and the one step that changes it."""

import dataclasses
import functools
from typing import Any

import flax
import jax
import jax.numpy as jnp
import optax
from clu import metrics
from ml_collections import ConfigDict

from drn_jax.data.batches import Batch
from drn_jax.models.model import Model, Params
from drn_jax.training import losses, optimizers
from drn_jax.training.guard import Guard

Losses = dict[str, jax.Array]  # The total, "loss", and each term as "NAME_loss".
NETWORKS = ("primal", "duals")  # The parts of the parameters that are trained.


@flax.struct.dataclass
class State:
    params: Params
    optimizer: dict[str, optax.OptState]  # One for each of NETWORKS.
    ema: Params | None
    guard: Guard
    averages: metrics.Collection  # Of the accepted steps since the last log line.


@functools.cache
def _averages(names: tuple[str, ...]) -> type[metrics.Collection]:
    return metrics.Collection.create(**{name: metrics.Average.from_output(name) for name in names})


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a step needs besides its state and its batch."""

    model: Model
    optimizer: optax.GradientTransformation
    terms: dict[str, float]  # The weight of each term of the loss.
    unpaired_dual: str
    ema: float
    spike: float
    seed: int
    accumulate: int

    @classmethod
    def from_config(cls, config: ConfigDict, model: Model, accumulate: int = 1) -> "Recipe":
        optimizer, loss = optimizers.create(config.optimizer), config.loss
        terms = {name.removesuffix("_weight"): loss[name] for name in loss if name.endswith("_weight")}
        ema, spike = config.optimizer.ema, config.guard.spike
        return cls(model, optimizer, terms, loss.unpaired_dual, ema, spike, config.seed, accumulate)

    @property
    def averages(self) -> type[metrics.Collection]:
        return _averages(("loss", *(f"{name}_loss" for name in self.terms), "gradient_norm"))


def new_state(recipe: Recipe, params: Params) -> State:
    optimizer = {network: recipe.optimizer.init(params[network]) for network in NETWORKS}
    return State(params, optimizer, params if recipe.ema else None, Guard.new(), recipe.averages.empty())


def gradients(recipe: Recipe, params: Params, batch: Batch, key: jax.Array) -> tuple[Params, Losses, Params]:
    """The gradients, the losses, and P's statistics after the batch.

    D is absent from L_P, so one backward pass gives both of Algorithm 1's gradients.
    """
    trained = {network: params[network] for network in NETWORKS}

    def loss(trained: Params, statistics: Params, part: Batch, key: jax.Array) -> tuple[jax.Array, tuple]:
        targets = [level.astype(jnp.float32) for level in part.pyramid]
        sr, statistics = recipe.model.run(trained["primal"], targets[0], statistics, key)
        shrink = functools.partial(recipe.model.shrink, trained["duals"])
        terms = losses.weighted(
            losses.Loop(targets, sr, part.paired, shrink, recipe.unpaired_dual), recipe.terms
        )
        return terms["loss"], (terms, statistics)

    def add_part(carried: tuple, inputs: tuple) -> tuple[tuple, Losses]:
        total, statistics = carried
        grads, (terms, statistics) = jax.grad(loss, has_aux=True)(trained, statistics, *inputs)
        return (jax.tree.map(lambda a, b: a + b / count, total, grads), statistics), terms

    count, start = recipe.accumulate, (jax.tree.map(jnp.zeros_like, trained), params.get("statistics", {}))
    if count == 1:
        (grads, statistics), terms = add_part(start, (batch, key))
        return grads, terms, statistics
    # Part i takes every count-th example, so each device keeps the examples that it has.
    parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
    (grads, statistics), terms = jax.lax.scan(add_part, start, (parts, jax.random.split(key, count)))
    return grads, jax.tree.map(jnp.mean, terms), statistics


@jax.default_matmul_precision("highest")  # Or float32 would be less on a TPU or GPU.
def train_step(recipe: Recipe, state: State, batch: Batch) -> tuple[State, Losses]:
    """Updates P and D on one global batch, or neither if the guard objects."""
    key = jax.random.fold_in(jax.random.key(recipe.seed), state.guard.accepted + state.guard.skipped)
    grads, terms, statistics = gradients(recipe, state.params, batch, key)
    norm = optax.tree.norm(grads)
    accept, guard = state.guard.judge(terms["loss"], norm, recipe.spike)

    params: dict[str, Any] = {"statistics": statistics} if statistics else {}
    optimizer = {}
    for network in NETWORKS:
        old = state.params[network]
        updates, optimizer[network] = recipe.optimizer.update(grads[network], state.optimizer[network], old)
        params[network] = optax.apply_updates(old, updates)

    ema = None
    if state.ema is not None:  # Its memory grows with the run, so the first weights soon fade.
        decay = jnp.minimum(recipe.ema, guard.accepted / (guard.accepted + 10))
        ema = optax.tree.cast_like(optax.incremental_update(params, state.ema, 1 - decay), params)
    averages = state.averages.merge(recipe.averages.single_from_model_output(**terms, gradient_norm=norm))

    updated = State(params, optimizer, ema, guard, averages)  # type: ignore[arg-type]
    return optax.tree.where(accept, updated, dataclasses.replace(state, guard=guard)), terms
