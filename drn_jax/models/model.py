"""Any primal network P together with its duals D₀ … Dₙ₋₁: their first weights, and how to call them."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jax.typing import DTypeLike

from drn_jax import signatures
from drn_jax.errors import UserError
from drn_jax.imaging import pyramid
from drn_jax.kernels import convolution
from drn_jax.models import networks, products
from drn_jax.models.blocks import Halve, Shrink

# {"primal": P's parameters, "duals": {"0": D₀'s, ...}}. If P has variables that are not trained, as
# BatchNorm does, they are under "statistics".
Params = dict[str, Any]
_DUAL_WIDTH = 16  # Unless P has a `dual_width`.
TRIAL_SIDE = 96  # Of the input that networks are initialised and measured on. Usual windows divide it.


def _plain(value: Any) -> Any:
    """Hashable, and of a built-in type."""
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else json.loads(json.dumps(value))


def path_name(path: tuple) -> str:
    """Of a leaf of a tree, as weights files and `optimizer.freeze` spell it: `primal/head/kernel`."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def rngs(key: jax.Array) -> dict[str, jax.Array]:
    return {"params": key, "dropout": jax.random.fold_in(key, 1)}  # Streams of other names use "params".


@dataclasses.dataclass(frozen=True)
class Model:
    """The first five fields define the networks; the rest only say how they are computed."""

    network: networks.Network
    scale: int
    channels: int
    sizes: tuple[tuple[str, Any], ...]  # P's other settings, by name.
    dual: type | None = None
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    scan: bool = False
    precision: str = "highest"  # Of float32 products. Unasked, a TPU or GPU would give less.

    @classmethod
    def of(
        cls,
        scale: int,
        network: networks.Network = networks.PAPERS,
        channels: int = 3,
        dual: type | None = None,
        **given: Any,
    ) -> Model:
        """From settings, as `config.model` holds them."""
        if not isinstance(scale, int) or scale not in pyramid.SCALES:
            raise UserError(f"model.scale must be a whole number from 2 to 8, not {scale}.")
        if not isinstance(channels, int) or channels < 1:
            raise UserError(f"model.channels must be 1 or more, not {channels}.")
        sizes, name = networks.settings(network), networks.stored_name(network := networks.by_name(network))
        if (own := networks.fields(network).get("channels", 3)) not in (1, 3, channels, networks.MISSING):
            raise UserError(
                f"The network {name} has `channels = {own}`, but that field is the pictures' own, and "
                f"model.channels is {channels}. Set that, or give the field another name, such as `features`."
            )
        for field, value in (sizes | given).items():
            if field not in sizes:
                raise UserError(
                    f"The network {name} has no setting {field}. It has: {', '.join(sizes) or 'none'}."
                )
            if not networks.is_storable(value):
                raise UserError(f"Set config.model.{field} to a number, text, or a tuple of those.")
        if dual is not None and (isinstance(dual, str) or "factor" not in networks.fields(dual)):
            raise UserError("config.model.dual must be a Flax class with the fields `factor` and `channels`.")
        model = cls(network, int(scale), int(channels), _plain(list((sizes | given).items())), dual)
        assert model.primal and model.duals  # They check their own sizes.
        return model

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], defined: Mapping[str, Any]) -> Model:
        """From `settings` as a file holds them. `defined`, a `config.model`, has any classes that they name.

        A dual that it lacks is replaced by the paper's, since P runs without.
        """
        classes = {role: one for role in ("network", "dual") if isinstance(one := defined.get(role), type)}
        found = {
            role: one for role, one in classes.items() if networks.stored_name(one) == settings.get(role)
        }
        if "network" not in found and str(name := settings.get("network")).startswith(networks.OUTSIDE):
            raise UserError(
                f"Its network, {str(name).removeprefix(networks.OUTSIDE)}, is not in the package, and opens "
                "only beside the config that defines it. Name that with --config=FILE, or config= in Python."
            )
        given: dict[str, Any] = {**settings, "dual": None, **found}
        return cls.of(**given)

    @property
    def stages(self) -> int:
        """How many duals there are."""
        return len(pyramid.factors(self.scale))

    @property
    def settings(self) -> dict[str, Any]:
        """What `from_stored` needs to make this model again."""
        return (
            ({} if self.network == networks.PAPERS else {"network": networks.stored_name(self.network)})
            | ({"dual": networks.stored_name(self.dual)} if self.dual else {})
            | ({} if self.channels == 3 else {"channels": self.channels})
            | {"scale": self.scale, **dict(self.sizes)}
        )

    @property
    def multiple(self) -> int:
        """What must divide the sides of P's input."""
        return getattr(self.primal, "multiple", 1)

    def heeds(self, field: str) -> bool:
        """Whether P takes `dtype`, `remat` or `scan`."""
        return field in networks.fields(self.network)

    @functools.cached_property
    def primal(self) -> nn.Module:
        offered = {name: getattr(self, name) for name in ("scale", "channels", "dtype", "remat", "scan")}
        return networks.build(self.network, dict(self.sizes) | offered)

    @functools.cached_property
    def duals(self) -> list[nn.Module]:
        """One for each prime factor of the scale, coarsest first."""
        width = getattr(self.primal, "dual_width", _DUAL_WIDTH)

        def dual(factor: int) -> nn.Module:
            if self.dual:
                return networks.build(self.dual, {"factor": factor, "channels": self.channels})
            sizes: dict[str, Any] = {"hidden": width, "features": self.channels, "parent": None}
            return Halve(**sizes) if factor == 2 else Shrink(factor, **sizes)

        return [dual(factor) for factor in pyramid.factors(self.scale)]

    def _mode(self, train: bool) -> dict[str, Any]:
        return {"train": train} if "train" in signatures.parameters(self.primal.__call__) else {}

    def _padded(self, lr: jax.Array) -> jax.Array:
        """To the `multiple` that P may ask for, by repeating the last row and column."""
        if (multiple := self.multiple) > 1:
            for axis in (1, 2):
                places = jnp.arange((lr.shape[axis] + multiple - 1) // multiple * multiple)
                lr = lr.take(places, axis, mode="clip")
        return lr

    def _pyramid(self, output: Any, lr: jax.Array, padded: jax.Array) -> list[jax.Array]:
        images = list(output) if isinstance(output, list | tuple) else [output]
        factors = pyramid.sizes(self.scale)[-len(images) :]
        n, height, width, channels = padded.shape
        wanted = [(n, height * f, width * f, channels) for f in factors]
        if (found := [jnp.shape(image) for image in images]) != wanted:
            raise UserError(
                f"For an input of shape {padded.shape}, {self} returns {found}. It must return an "
                f"image of shape {wanted[-1]}, or a list that ends so, at {pyramid.sizes(self.scale)} times "
                "the size."
            )
        rows, columns = lr.shape[1] - height, lr.shape[2] - width  # Padding by less than 0 cuts.
        images = [image.astype(jnp.float32) for image in images]
        if padded is lr:
            return images
        return [
            lax.pad(image, 0.0, [(0, 0, 0), (0, rows * f, 0), (0, columns * f, 0), (0, 0, 0)])
            for image, f in zip(images, factors, strict=True)
        ]

    def run(
        self, primal: Params, lr: jax.Array, statistics: Params | None = None, key: jax.Array | None = None
    ) -> tuple[list[jax.Array], Params]:
        """P(lr), and the statistics after it. With a `key` for its random numbers, P is in training."""
        statistics, train, padded = statistics or {}, key is not None, self._padded(lr)
        key = jax.random.key(0) if key is None else key
        with jax.default_matmul_precision(self.precision):
            output, updated = self.primal.apply(
                {"params": primal, **statistics},
                padded,
                **self._mode(train),
                rngs=rngs(key),
                mutable=list(statistics) if train else [],
            )
        return self._pyramid(output, lr, padded), statistics | dict(updated)

    def enlarge(self, primal: Params, lr: jax.Array, statistics: Params | None = None) -> list[jax.Array]:
        """P(lr): the pyramid s₀ … sₙ, or as many of its finest images as P gives."""
        return self.run(primal, lr, statistics)[0]

    def shrink(self, duals: Params, level: int, sr: jax.Array) -> jax.Array:
        """D_level(sr): an image of the pyramid's level `level + 1`, at the size of the level below."""
        small: Any = self.duals[level].apply({"params": duals[str(level)]}, sr)
        (n, height, width, channels), factor = sr.shape, pyramid.factors(self.scale)[level]
        if jnp.shape(small) != (wanted := (n, height // factor, width // factor, channels)):
            raise UserError(
                f"With factor={factor}, the dual takes {sr.shape} to {jnp.shape(small)}. It must give "
                f"{wanted}."
            )
        return small

    def init(self, key: jax.Array) -> Params:
        """Partitioning annotations are taken off, since every device holds all the parameters."""
        primal_key, *dual_keys = jax.random.split(key, 1 + self.stages)
        image = self._padded(jnp.zeros((1, TRIAL_SIDE, TRIAL_SIDE, self.channels)))
        statistics = dict(nn.meta.unbox(self.primal.init(primal_key, image, **self._mode(True))))
        duals = {}
        for i, (dual, size) in enumerate(zip(self.duals, pyramid.sizes(self.scale)[1:], strict=True)):
            image = jnp.zeros((1, 16 * size, 16 * size, self.channels))
            variables = dict(nn.meta.unbox(dual.init(dual_keys[i], image)))
            duals[str(i)] = variables.pop("params", {})
            if variables:
                raise UserError(
                    f"A dual may have only parameters, not {', '.join(variables)}. Use GroupNorm."
                )
        params = {"primal": statistics.pop("params", {}), "duals": duals}
        return params | ({"statistics": statistics} if statistics else {})

    @functools.cached_property
    def _trial(self) -> tuple[Params, list[products.Product]]:
        """One trace gives both, since each takes a twentieth of a small picture's whole command."""
        with convolution.plain_only():
            program, shapes = jax.make_jaxpr(lambda: self.init(jax.random.key(0)), return_shape=True)()
        return shapes, list(products.find(program.jaxpr))

    @property
    def shapes(self) -> Params:
        return self._trial[0]

    @property
    def trial_products(self) -> list[products.Product]:
        """Those of `init`: P's at `TRIAL_SIDE`, and the duals' small ones."""
        return self._trial[1]

    def __str__(self) -> str:
        settings = {
            k: str(v).removeprefix(networks.OUTSIDE) for k, v in self.settings.items() if k != "scale"
        }
        name = settings.pop("network", "DRN")
        sizes = ", ".join(f"{k}={v}" for k, v in settings.items())
        return f"{name} ×{self.scale}" + f" ({sizes})" * bool(sizes)


def count(params: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))
