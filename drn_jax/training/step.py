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
from drn_jax.models.drn import DRN, Params
from drn_jax.training import losses, optimizers
from drn_jax.training.guard import Guard


@flax.struct.dataclass
class Averages(metrics.Collection):
    """Of the accepted steps since the last log line."""

    loss: metrics.Average.from_output("total")  # type: ignore[valid-type]
    primal_loss: metrics.Average.from_output("primal")  # type: ignore[valid-type]
    dual_loss: metrics.Average.from_output("dual")  # type: ignore[valid-type]
    gradient_norm: metrics.Average.from_output("norm")  # type: ignore[valid-type]


@flax.struct.dataclass
class State:
    params: Params
    optimizer: dict[str, optax.OptState]  # One for "primal" and one for "duals".
    ema: Params | None
    guard: Guard
    averages: Averages


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a step needs besides its state and its batch."""

    model: DRN
    optimizer: optax.GradientTransformation
    dual_weight: float
    unpaired_dual: str
    ema: float
    spike: float
    accumulate: int

    @classmethod
    def from_config(cls, config: ConfigDict, model: DRN, accumulate: int = 1) -> "Recipe":
        optimizer, loss = optimizers.create(config.optimizer), config.loss
        ema, spike = config.optimizer.ema, config.guard.spike
        return cls(model, optimizer, loss.dual_weight, loss.unpaired_dual, ema, spike, accumulate)


def new_state(recipe: Recipe, params: Params) -> State:
    optimizer = {network: recipe.optimizer.init(params[network]) for network in params}
    return State(params, optimizer, params if recipe.ema else None, Guard.new(), Averages.empty())


def gradients(recipe: Recipe, params: Params, batch: Batch) -> tuple[Params, losses.Losses]:
    """D is absent from L_P, so one backward pass gives both of Algorithm 1's gradients."""

    @functools.partial(jax.grad, has_aux=True)
    def of_part(params: Params, part: Batch) -> tuple[jax.Array, losses.Losses]:
        terms = losses.dual_regression(params, part, recipe.model, recipe.dual_weight, recipe.unpaired_dual)
        return terms.total, terms

    if (count := recipe.accumulate) == 1:
        return of_part(params, batch)

    def add(total: Any, part: Batch) -> tuple[Any, None]:
        return jax.tree.map(lambda a, b: a + b / count, total, of_part(params, part)), None

    # Part i takes every count-th example, so each device keeps the examples that it has.
    parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
    zero = jax.tree.map(jnp.zeros_like, params), losses.Losses(*jnp.zeros(3))
    return jax.lax.scan(add, zero, parts)[0]


def train_step(recipe: Recipe, state: State, batch: Batch) -> tuple[State, losses.Losses]:
    """Updates P and D on one global batch, or neither if the guard objects."""
    grads, terms = gradients(recipe, state.params, batch)
    norm = optax.tree.norm(grads)
    accept, guard = state.guard.judge(terms.total, norm, recipe.spike)

    params, optimizer = {}, {}
    for network, old in state.params.items():
        updates, optimizer[network] = recipe.optimizer.update(grads[network], state.optimizer[network], old)
        params[network] = optax.apply_updates(old, updates)

    ema = None
    if state.ema is not None:  # Its memory grows with the run, so the first weights soon fade.
        decay = jnp.minimum(recipe.ema, guard.accepted / (guard.accepted + 10))
        ema = optax.incremental_update(params, state.ema, 1 - decay)
    averages = state.averages.merge(Averages.single_from_model_output(**terms._asdict(), norm=norm))

    updated = State(params, optimizer, ema, guard, averages)  # type: ignore[arg-type]
    return optax.tree.where(accept, updated, dataclasses.replace(state, guard=guard)), terms
