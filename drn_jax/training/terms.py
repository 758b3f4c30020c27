"""Finds the terms that a config names, and runs those that bring a network of their own."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from ml_collections import ConfigDict

from drn_jax import signatures
from drn_jax.errors import UserError
from drn_jax.models.model import rngs
from drn_jax.training import losses
from drn_jax.training.losses import Loop

Variables = dict[str, Any]  # Flax's: "params", and any other collections.


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A term of the loss with a network of its own, which is kept in the checkpoint.

    Args:
      loss: `loss(loop, network)` gives [N], where `network(images)` runs it. P and D descend this.
      network: a Flax module, or a function of (variables, images) such as a loaded model's `apply`.
      variables: what `network` is applied with. Without them, the module is initialised from the seed.
      objective: like `loss`, for the network itself to descend. Without one, it is frozen.
      optimizer: the Optax optimizer for that.
    """

    loss: Callable[[Loop, Callable], jax.Array]
    network: nn.Module | Callable
    variables: Any = None
    objective: Callable[[Loop, Callable], jax.Array] | None = None
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        if isinstance(self.network, type) or not (
            isinstance(self.network, nn.Module) or self.variables is not None
        ):
            raise UserError(
                "A Term's network is a Flax module, as in `Critic()`, or a function with `variables`."
            )
        if (self.objective is None) != (self.optimizer is None):
            raise UserError(
                "A Term's network is trained with both an `objective` and an `optimizer`, or neither."
            )

    def __call__(self, loop: Loop, network: Callable) -> jax.Array:
        return self.loss(loop, network)

    def first_variables(self, loop: Loop, key: jax.Array) -> Variables:
        """A module is initialised on what the term first calls it with."""
        network = Bound(self, None, key)
        self.loss(loop, network)
        if network.variables is None:
            raise UserError(f"The term {self.loss.__name__} never calls its network.")
        return network.variables


class Bound:
    """A term's network as a function of images. A trained one's statistics carry on from call to call."""

    def __init__(self, term: Term, variables: Variables | None, key: jax.Array) -> None:
        self._term, self.variables, self._key = term, variables, key

    def __call__(self, *args: Any, **options: Any) -> Any:
        network, given = self._term.network, self._term.variables
        self._key, key = jax.random.split(self._key)
        if not isinstance(network, nn.Module):
            self.variables = self.variables or {"params": given}
            return network(self.variables["params"], *args, **options)
        if self.variables is None:
            self.variables = {"params": {}, **nn.meta.unbox(given or network.init(key, *args, **options))}
        mutable = [name for name in self.variables if name != "params" and self._term.objective]
        result, updated = network.apply(self.variables, *args, **options, rngs=rngs(key), mutable=mutable)
        self.variables = self.variables | dict(updated)
        return result


def _is_term(function: object) -> bool:
    """Its first parameter is `loop`, by name or by type, and any others have defaults."""
    if not inspect.isfunction(function) or function.__name__.startswith("_"):
        return False
    if not (parameters := signatures.parameters(function)):
        return False
    first, *rest = parameters.values()
    kind = getattr(first.annotation, "__forward_arg__", first.annotation)
    is_loop = first.name == "loop" or kind in (Loop, "Loop")
    return is_loop and all(other.default is not other.empty for other in rest)


def named(settings: ConfigDict) -> tuple[dict[str, Callable], dict[str, float]]:
    """The terms of `config.loss`, and their weights."""
    known = {name: value for name, value in vars(losses).items() if _is_term(value)} | dict(settings.terms)
    weights = {name.removesuffix("_weight"): settings[name] for name in settings if name.endswith("_weight")}
    for name in weights.keys() - known.keys():
        raise UserError(
            f"loss.{name}_weight names no term. There are {', '.join(known)}. Correct the name, or add a "
            "function of a `loop` to config.loss.terms."
        )
    for name in settings.terms.keys() - weights.keys():
        raise UserError(f"The term {name} has no weight. Set config.loss.{name}_weight; 0 only logs it.")
    return {name: known[name] for name in weights}, weights


def mean(name: str, values: jax.Array, loop: Loop) -> jax.Array:
    if jnp.shape(values) not in ((), loop.paired.shape):
        raise UserError(
            f"The term {name} gives the shape {jnp.shape(values)}. It must give a loss for each example, "
            f"{loop.paired.shape}: take the mean over its other axes."
        )
    return jnp.mean(values, dtype=jnp.float32)


def weighted(loop: Loop, terms: Mapping[str, Callable], weights: Mapping[str, float]) -> dict[str, jax.Array]:
    """Each term's mean over the batch as `NAME_loss`, and their weighted sum as `loss`."""
    means = {name: mean(name, term(loop), loop) for name, term in terms.items()}
    total = sum(weights[name] * value for name, value in means.items())
    return {"loss": jnp.asarray(total)} | {f"{name}_loss": value for name, value in means.items()}
