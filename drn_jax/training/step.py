"""The state of a run and the one step that changes it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax
import jax
import jax.numpy as jnp
import optax
from clu import metrics
from ml_collections import ConfigDict

from drn_jax.data.batches import Batch
from drn_jax.imaging import pyramid
from drn_jax.models.model import Model, Params
from drn_jax.training import losses, optimizers, terms
from drn_jax.training.guard import Guard
from drn_jax.training.terms import Term, Variables

# The total, "loss"; each term as "NAME_loss"; and what a term's network descends as "NAME_objective".
Losses = dict[str, jax.Array]
NETWORKS = ("primal", "duals")  # The parts of the parameters that are trained.


@flax.struct.dataclass
class State:
    params: Params
    optimizer: dict[str, Any]  # An Optax state for each of NETWORKS, and under "terms" for their networks.
    ema: Params | None
    guard: Guard
    averages: metrics.Collection  # Of the accepted steps since the last log line.
    terms: dict[str, Variables]  # Of the networks that terms bring.


@functools.cache
def _averages(names: tuple[str, ...]) -> type[metrics.Collection]:
    return metrics.Collection.create(**{name: metrics.Average.from_output(name) for name in names})


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a step needs besides its state and its batch."""

    model: Model
    optimizer: optax.GradientTransformation
    terms: dict[str, Callable]
    weights: dict[str, float]  # Of each term.
    frozen: Params  # True or False, for each parameter of NETWORKS.
    unpaired_dual: str
    clip: float
    ema: float
    spike: float
    seed: int
    crop: int
    accumulate: int = 1

    @classmethod
    def from_config(cls, config: ConfigDict, model: Model) -> Recipe:
        settings = config.optimizer
        frozen = optimizers.frozen({network: model.shapes[network] for network in NETWORKS}, settings.freeze)
        return cls(
            *(
                model,
                optimizers.create(settings),
                *terms.named(config.loss),
                frozen,
                config.loss.unpaired_dual,
            ),
            *(settings.clip, settings.ema, config.guard.spike, config.seed, config.crop),
        )

    @property
    def with_networks(self) -> dict[str, Term]:
        return {name: term for name, term in self.terms.items() if isinstance(term, Term)}

    @property
    def critics(self) -> dict[str, Any]:
        """The terms whose networks are trained."""
        return {name: term for name, term in self.with_networks.items() if term.objective}

    @property
    def averages(self) -> type[metrics.Collection]:
        names = *(f"{name}_loss" for name in self.terms), *(f"{name}_objective" for name in self.critics)
        return _averages(("loss", *names, "gradient_norm"))

    def batch_shapes(self, size: int, dtype: Any = jnp.uint8) -> Batch:
        sides = [self.crop // self.model.scale * n for n in pyramid.sizes(self.model.scale)]
        images = tuple(jax.ShapeDtypeStruct((size, side, side, self.model.channels), dtype) for side in sides)
        return Batch(images, jax.ShapeDtypeStruct((size,), bool))


def _loop(recipe: Recipe, params: Params, batch: Batch, key: jax.Array) -> tuple[losses.Loop, Params]:
    """The batch's way through P, and P's statistics after it."""
    targets = [level.astype(jnp.float32) for level in batch.pyramid]
    sr, statistics = recipe.model.run(params["primal"], targets[0], params.get("statistics"), key)
    shrink = functools.partial(recipe.model.shrink, params["duals"])
    return losses.Loop(targets, sr, batch.paired, shrink, recipe.unpaired_dual), statistics


def new_state(recipe: Recipe, params: Params) -> State:
    key, variables = jax.random.key(recipe.seed), {}
    for i, (name, term) in enumerate(recipe.with_networks.items()):
        blank = jax.tree.map(jnp.zeros_like, recipe.batch_shapes(1))
        variables[name] = term.first_variables(
            _loop(recipe, params, blank, key)[0], jax.random.fold_in(key, i)
        )
    optimizer = {network: recipe.optimizer.init(params[network]) for network in NETWORKS}
    if recipe.critics:
        optimizer["terms"] = {
            k: term.optimizer.init(variables[k]["params"]) for k, term in recipe.critics.items()
        }
    ema = params if recipe.ema else None
    return State(params, optimizer, ema, Guard.new(), recipe.averages.empty(), variables)


def _loss(
    recipe: Recipe, trained: Params, rest: Params, batch: Batch, key: jax.Array
) -> tuple[jax.Array, tuple]:
    """One sum whose gradient is, for each network, that of the loss which it descends.

    `rest` has the variables that no gradient changes: P's "statistics", and those of the "terms".
    """
    fixed = jax.lax.stop_gradient
    params = {
        k: jax.tree.map(lambda no, x: fixed(x) if no else x, recipe.frozen[k], trained[k]) for k in NETWORKS
    }
    loop, statistics = _loop(recipe, params | {"statistics": rest["statistics"]}, batch, key)
    functions, variables = dict(recipe.terms), dict(rest["terms"])
    for i, (name, term) in enumerate(recipe.with_networks.items()):
        network = terms.Bound(term, variables[name], jax.random.fold_in(key, 2 + 2 * i))
        functions[name] = functools.partial(term, network=network)
    values = terms.weighted(loop, functions, recipe.weights)

    total = values["loss"]
    seen = loop._replace(
        sr=fixed(loop.sr), shrink=functools.partial(recipe.model.shrink, fixed(params["duals"]))
    )
    for i, (name, term) in enumerate(recipe.critics.items()):
        own = variables[name] | {"params": trained["terms"][name]}
        network = terms.Bound(term, own, jax.random.fold_in(key, 3 + 2 * i))
        values[f"{name}_objective"] = terms.mean(name, term.objective(seen, network), loop)
        total, variables[name] = total + values[f"{name}_objective"], fixed(network.variables)
    return total, (values, {"statistics": statistics, "terms": variables})


def gradients(
    recipe: Recipe,
    params: Params,
    batch: Batch,
    key: jax.Array,
    variables: dict[str, Variables] | None = None,
) -> tuple[Params, Losses, Params]:
    """The gradients, the losses, and the other variables after the batch. `variables` are the terms'.

    D is absent from L_P, so one backward pass gives both of Algorithm 1's gradients.
    """
    rest = {"statistics": params.get("statistics", {}), "terms": variables or {}}
    trained = {network: params[network] for network in NETWORKS}
    trained["terms"] = {name: rest["terms"][name]["params"] for name in recipe.critics}

    def add_part(carried: tuple, inputs: tuple) -> tuple[tuple, Losses]:
        total, rest = carried
        grads, (values, rest) = jax.grad(_loss, 1, has_aux=True)(recipe, trained, rest, *inputs)
        return (jax.tree.map(lambda a, b: a + b / count, total, grads), rest), values

    count, start = recipe.accumulate, (jax.tree.map(jnp.zeros_like, trained), rest)
    if count == 1:
        (grads, rest), values = add_part(start, (batch, key))
        return grads, values, rest
    # Part i takes every count-th example, so each device keeps the examples that it has.
    parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
    (grads, rest), values = jax.lax.scan(add_part, start, (parts, jax.random.split(key, count)))
    return grads, jax.tree.map(jnp.mean, values), rest


def _descend(optimizer: optax.GradientTransformation, grads: Params, state: Any, params: Params) -> tuple:
    updates, state = optimizer.update(grads, state, params)
    return optax.apply_updates(params, updates), state


def _thawed(recipe: Recipe, old: Params, new: Params) -> Params:
    """`new`, but for the frozen parameters, which weight decay or rounding would move."""
    return new | {
        k: jax.tree.map(lambda no, a, b: a if no else b, recipe.frozen[k], old[k], new[k]) for k in NETWORKS
    }


def _updated(recipe: Recipe, state: State, grads: Params, rest: Params) -> State:
    params: Params = {"statistics": rest["statistics"]} if rest["statistics"] else {}
    optimizer, variables = dict(state.optimizer), dict(rest["terms"])
    for k in NETWORKS:
        params[k], optimizer[k] = _descend(recipe.optimizer, grads[k], optimizer[k], state.params[k])
    for name, term in recipe.critics.items():
        own, after = _descend(
            term.optimizer, grads["terms"][name], optimizer["terms"][name], variables[name]["params"]
        )
        variables[name], optimizer["terms"] = (
            variables[name] | {"params": own},
            optimizer["terms"] | {name: after},
        )
    params, ema = _thawed(recipe, state.params, params), None
    if state.ema is not None:  # Its memory grows with the run, so the first weights soon fade.
        decay = jnp.minimum(recipe.ema, state.guard.accepted / (state.guard.accepted + 10))
        ema = optax.tree.cast_like(optax.incremental_update(params, state.ema, 1 - decay), params)
        ema = _thawed(recipe, state.ema, ema)  # type: ignore[arg-type]
    return dataclasses.replace(state, params=params, optimizer=optimizer, ema=ema, terms=variables)


def train_step(recipe: Recipe, state: State, batch: Batch) -> tuple[State, Losses]:
    """Updates every trained network on one global batch, or none if the guard objects."""
    with jax.default_matmul_precision(recipe.model.precision):
        key = jax.random.fold_in(jax.random.key(recipe.seed), state.guard.accepted + state.guard.skipped)
        grads, values, rest = gradients(recipe, state.params, batch, key, state.terms)
        ours = {network: grads[network] for network in NETWORKS}
        norm = optax.tree.norm(ours)
        # The guard compares by ratios, which mean nothing for a term below zero.
        size = sum(jnp.maximum(weight * values[f"{name}_loss"], 0) for name, weight in recipe.weights.items())
        finite = jnp.isfinite(values["loss"] + optax.tree.norm(grads["terms"]))
        accept, guard = state.guard.judge(jnp.where(finite, size, jnp.nan), norm, recipe.spike)
        if recipe.clip:
            grads |= optax.tree.scale(recipe.clip / jnp.maximum(norm, recipe.clip), ours)

        state = dataclasses.replace(state, guard=guard)
        averages = state.averages.merge(
            recipe.averages.single_from_model_output(**values, gradient_norm=norm)
        )
        updated = dataclasses.replace(_updated(recipe, state, grads, rest), averages=averages)
        return optax.tree.where(accept, updated, state), values
