"""The `convert` command."""

import logging
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import errors, storage
from drn_jax.errors import UserError
from drn_jax.kernels import convolution
from drn_jax.weights import file, lookup, official

_log = logging.getLogger(__name__)
_PYTORCH = (".pt", ".pth")
_SUFFIXES = (".safetensors", *_PYTORCH, ".onnx", ".stablehlo")


def _exported(weights: file.Weights, suffix: str, nhwc_255: bool) -> bytes:
    """The plain P's largest image, for a float32 batch of any size."""
    lr = jax.ShapeDtypeStruct(
        jax.export.symbolic_shape(f"batch, height, width, {weights.model.channels}"), jnp.float32
    )

    def enlarge(lr: jax.Array) -> jax.Array:
        return weights.model.enlarge(weights.params["primal"], lr, weights.params.get("statistics"))[-1]

    with convolution.plain_only():
        if suffix == ".stablehlo":
            errors.import_extra("flatbuffers", "stablehlo", "StableHLO files")
            jax.config.update("jax_traceback_in_locations_limit", 0)  # Equal weights should be equal files.
            return bytes(
                jax.export.export(jax.jit(enlarge), platforms=("cpu", "cuda", "tpu"))(lr).serialize()
            )
        errors.import_extra("onnx", "onnx", "ONNX files")
        from drn_jax.weights import onnx_graph

        return onnx_graph.translate(jax.make_jaxpr(enlarge)(lr), nhwc_255).SerializeToString()


def _save(path: epath.Path, weights: file.Weights, float16: bool, nhwc_255: bool) -> None:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        file.save(path, weights, np.float16 if float16 else np.float32)
    elif suffix in _PYTORCH:
        official.save(path, weights)
    else:
        try:
            path.write_bytes(_exported(weights, suffix, nhwc_255))
        except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
            raise UserError(
                f"{weights.model} cannot be traced for pictures of any size ({str(error).splitlines()[0]}). "
                "Rather than pad or branch on the size in the network, declare its `multiple`."
            ) from None


def convert(
    name: str,
    dual_weights: str | None,
    scale: int | None,
    output: str,
    float16: bool,
    overwrite: bool,
    config: ConfigDict | None = None,
    nhwc_255: bool = False,
) -> None:
    path = epath.Path(output).expanduser()
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise UserError(f"--output must end in one of {', '.join(_SUFFIXES)}, not {suffix!r}.")
    if float16 and suffix != ".safetensors":
        raise UserError("--float16 is for .safetensors files. Leave it out.")
    if nhwc_255 and suffix != ".onnx":
        raise UserError("--nhwc_255 is for .onnx files. Leave it out.")
    weights = lookup.load(name, dual_weights, scale, config)
    targets = [path, official.dual_path(path)] if suffix in _PYTORCH and weights.params["duals"] else [path]
    for source in filter(None, (name, dual_weights)):
        if any(storage.is_within(target, lookup.locate(source)) for target in targets):
            raise UserError(f"That would overwrite the input, {source}. Name another --output.")
    with tempfile.TemporaryDirectory() as folder:  # An output that exists is right only if it is the same.
        _save(epath.Path(folder) / path.name, weights, float16, nhwc_255)
        new = {target: (epath.Path(folder) / target.name).read_bytes() for target in targets}
    same = [target for target in targets if target.exists() and target.read_bytes() == new[target]]
    if not overwrite and (others := [one for one in targets if one.exists() and one not in same]):
        raise UserError(
            f"{others[0]} exists, and is not what this would write. Give --overwrite or another name."
        )
    if same == targets:
        _log.info("Kept %s, which holds just this already.", path)
        return
    for target in reversed(targets):  # P last: once it is there, all is.
        storage.write(target, new[target])
    _log.info("Wrote %s.", " and ".join(map(str, targets)))
