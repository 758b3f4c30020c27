"""The `convert` command."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from drn_jax import errors, storage
from drn_jax.errors import UserError
from drn_jax.kernels import convolution
from drn_jax.weights import file, lookup, official

_log = logging.getLogger(__name__)
_SUFFIXES = (".safetensors", ".pt", ".pth", ".onnx", ".stablehlo")


def _exported(weights: file.Weights, suffix: str) -> bytes:
    """The plain P's largest image, for float32 [batch, height, width, channels] of any size."""
    lr = jax.ShapeDtypeStruct(
        jax.export.symbolic_shape(f"batch, height, width, {weights.model.channels}"), jnp.float32
    )

    def enlarge(lr: jax.Array) -> jax.Array:
        return weights.model.enlarge(weights.params["primal"], lr, weights.params.get("statistics"))[-1]

    with convolution.plain_only():
        if suffix == ".stablehlo":
            errors.import_extra("flatbuffers", "stablehlo", "StableHLO files")
            return bytes(
                jax.export.export(jax.jit(enlarge), platforms=("cpu", "cuda", "tpu"))(lr).serialize()
            )
        errors.import_extra("onnx", "onnx", "ONNX files")
        from drn_jax.weights import onnx_graph

        return onnx_graph.translate(jax.make_jaxpr(enlarge)(lr)).SerializeToString()


def convert(
    name: str, dual_weights: str | None, scale: int | None, output: str, float16: bool, overwrite: bool
) -> None:
    path = epath.Path(output).expanduser()
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise UserError(f"--output must end in one of {', '.join(_SUFFIXES)}, not {suffix!r}.")
    if float16 and suffix != ".safetensors":
        raise UserError("--float16 is for .safetensors files. Leave it out.")
    weights = lookup.load(name, dual_weights, scale)
    pytorch = suffix in (".pt", ".pth")
    targets = [path, official.dual_path(path)] if pytorch and weights.params["duals"] else [path]
    for source in filter(None, (name, dual_weights)):
        if any(storage.is_within(target, lookup.locate(source)) for target in targets):
            raise UserError(f"That would overwrite the input, {source}. Name another --output.")
    if (existing := [target for target in targets if target.exists()]) and not overwrite:
        if existing != targets:
            raise UserError(
                f"{existing[0]} exists and may belong to other weights. Give --overwrite or another name."
            )
        _log.warning("Kept %s, which exists. --overwrite replaces it.", path)
        return

    if suffix == ".safetensors":
        file.save(path, weights, np.float16 if float16 else np.float32)
    elif pytorch:
        official.save(path, weights)
    else:
        try:
            storage.write(path, _exported(weights, suffix))
        except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
            raise UserError(
                f"{weights.model} cannot be traced for pictures of any size ({str(error).splitlines()[0]}). "
                "Rather than pad or branch on the size in the network, declare its `multiple`."
            ) from None
    _log.info("Wrote %s.", " and ".join(map(str, targets)))
