"""Any primal network P together with its duals D₀ … Dₙ₋₁: their first weights, and how to call them."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jax.typing import DTypeLike

from drn_jax.errors import UserError
from drn_jax.models import networks
from drn_jax.models.blocks import Halve

# {"primal": P's parameters, "duals": {"0": D₀'s, ...}}. If P has variables that are not trained, as
# BatchNorm does, they are under "statistics".
Params = dict[str, Any]
SCALES = (2, 4, 8)
_DUAL_WIDTH = 16  # Unless P has a `dual_width`.
TRIAL_SIDE = 96  # Of the input that networks are initialised and measured on. Usual windows divide it.


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, tuple | list) else value


@dataclasses.dataclass(frozen=True)
class Model:
    """The first four fields define the networks; the rest only say how they are computed."""

    network: str
    scale: int
    channels: int
    sizes: tuple[tuple[str, Any], ...]  # P's other settings, by name.
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    scan: bool = False

    @classmethod
    def of(cls, scale: int, network: str = networks.PAPERS, channels: int = 3, **given: Any) -> "Model":
        """From settings, as `config.model` and weights files hold them."""
        if scale not in SCALES:
            raise UserError(f"The duals halve in stages, so the scale must be 2, 4 or 8, not {scale}.")
        if channels not in (1, 3):
            raise UserError(f"model.channels must be 1 or 3, not {channels}.")
        sizes = {k: v for k, v in networks.settings(network).items() if k not in ("scale", "channels")}
        for name, value in (sizes | given).items():
            if name not in sizes:
                raise UserError(f"The network {network} has no setting {name}. It has: {', '.join(sizes)}.")
            if not networks.is_storable(value):
                raise UserError(f"Set config.model.{name} to a number, text, or a tuple of those.")
        model = cls(network, scale, channels, _hashable(list((sizes | given).items())))
        assert model.primal  # It checks its own sizes.
        return model

    @property
    def stages(self) -> int:
        return self.scale.bit_length() - 1

    @property
    def settings(self) -> dict[str, Any]:
        """What `of` needs to make this model again."""
        return (
            ({} if self.network == networks.PAPERS else {"network": self.network})
            | ({} if self.channels == 3 else {"channels": self.channels})
            | {"scale": self.scale, **dict(self.sizes)}
        )

    @functools.cached_property
    def primal(self) -> nn.Module:
        module = networks.primal(self.network)
        fields = {field.name for field in dataclasses.fields(module)}
        offered = {name: getattr(self, name) for name in ("scale", "channels", "dtype", "remat", "scan")}
        return module(**dict(self.sizes), **{k: v for k, v in offered.items() if k in fields}, parent=None)

    @property
    def dual(self) -> nn.Module:
        return Halve(hidden=getattr(self.primal, "dual_width", _DUAL_WIDTH), features=self.channels)

    def _mode(self, train: bool) -> dict[str, Any]:
        return {"train": train} if "train" in inspect.signature(self.primal.__call__).parameters else {}

    def _padded(self, lr: jax.Array) -> jax.Array:
        """To the `multiple` that P may ask for, by repeating the last row and column."""
        if (multiple := getattr(self.primal, "multiple", 1)) > 1:
            for axis in (1, 2):
                places = jnp.arange((lr.shape[axis] + multiple - 1) // multiple * multiple)
                lr = lr.take(places, axis, mode="clip")
        return lr

    def _pyramid(self, output: Any, lr: jax.Array, padded: jax.Array) -> list[jax.Array]:
        images = list(output) if isinstance(output, list | tuple) else [output]
        factors = [2**i for i in range(self.stages + 1)][-len(images) :]
        n, height, width, channels = padded.shape
        wanted = [(n, height * f, width * f, channels) for f in factors]
        if (found := [jnp.shape(image) for image in images]) != wanted:
            raise UserError(
                f"For an input of shape {padded.shape}, {self.network} returns {found}. It must return an "
                f"image of shape {wanted[-1]}, or a list of images that double in size up to that."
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
        with jax.default_matmul_precision("highest"):  # Or float32 would be less on a TPU or GPU.
            output, updated = self.primal.apply(
                {"params": primal, **statistics},
                padded,
                **self._mode(train),
                rngs={"params": key, "dropout": jax.random.fold_in(key, 1)},  # Other names use "params".
                mutable=list(statistics) if train else [],
            )
        return self._pyramid(output, lr, padded), statistics | dict(updated)

    def enlarge(self, primal: Params, lr: jax.Array, statistics: Params | None = None) -> list[jax.Array]:
        """P(lr): the pyramid s₀ … sₙ, or as many of its finest images as P gives."""
        return self.run(primal, lr, statistics)[0]

    def shrink(self, duals: Params, level: int, sr: jax.Array) -> jax.Array:
        """D_level(sr): halves an image of pyramid level `level + 1`."""
        return self.dual.apply({"params": duals[str(level)]}, sr)  # type: ignore[return-value]

    def init(self, key: jax.Array) -> Params:
        primal_key, *dual_keys = jax.random.split(key, 1 + self.stages)
        image = self._padded(jnp.zeros((1, TRIAL_SIDE, TRIAL_SIDE, self.channels)))
        statistics = dict(self.primal.init(primal_key, image, **self._mode(True)))
        return {
            "primal": statistics.pop("params", {}),
            "duals": {str(i): self.dual.init(k, image)["params"] for i, k in enumerate(dual_keys)},
        } | ({"statistics": statistics} if statistics else {})

    @functools.cached_property
    def shapes(self) -> Params:
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))

    def __str__(self) -> str:
        name = "DRN" if self.network == networks.PAPERS else self.network
        sizes = ", ".join(f"{k}={v}" for k, v in self.settings.items() if k not in ("network", "scale"))
        return f"{name} ×{self.scale}" + f" ({sizes})" * bool(sizes)


def count(params: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))
