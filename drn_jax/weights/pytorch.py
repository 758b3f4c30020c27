"""Reads the tensors of a `torch.save` file, in the zip format or the older one, without PyTorch.

The file is a pickle, which could name any function to call. Only the few that rebuild tensors are known
here, and they are stand-ins that make NumPy arrays.
"""

import collections
import io
import math
import pickle
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import jax.numpy as jnp
import numpy as np
from etils import epath

from drn_jax.errors import UserError

_MAGIC = 0x1950A86A20F9469CFC6C  # The older format's first pickle.
_STORAGES: dict[str, Any] = {
    **{
        "Float": np.float32,
        "Double": np.float64,
        "Half": np.float16,
        "BFloat16": jnp.bfloat16,
        "Bool": np.bool_,
    },
    **{"Long": np.int64, "Int": np.int32, "Short": np.int16, "Char": np.int8, "Byte": np.uint8},
}
_FAULTS = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError),
    *(AttributeError, ArithmeticError, RuntimeError, MemoryError),
)


def _tensor(storage: np.ndarray, offset: int, shape: tuple, strides: tuple, *_: object) -> np.ndarray:
    """A view, since the older format fills its storages afterwards. NumPy checks that it lies inside."""
    if math.prod(shape) > storage.size:
        raise ValueError("A tensor is larger than its storage.")
    size = storage.itemsize
    return np.ndarray(
        shape, storage.dtype, storage.view(np.uint8), offset * size, [n * size for n in strides]
    )


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], storage: Callable[[str, np.dtype, int], np.ndarray]) -> None:
        super().__init__(stream, encoding="utf-8")
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2" | "_rebuild_tensor":
                return lambda *arguments: _tensor(*arguments)  # A pickle can alter what it is given.
            case "torch._utils", "_rebuild_parameter":
                return lambda data, *_: data
            case "torch" | "torch.cuda", _ if (kind := name.removesuffix("Storage")) in _STORAGES:
                return kind
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, saved: Any) -> np.ndarray:
        _, kind, key, _, count, *view = saved
        if any(view):
            raise pickle.UnpicklingError("a view of a storage")
        return self._storage(key, np.dtype(_STORAGES[kind]), count)


def _from_zip(data: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        folder = archive.namelist()[0].partition("/")[0]

        def storage(key: str, dtype: np.dtype, count: int) -> np.ndarray:
            return np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype, count)

        return _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")), storage).load()


def _from_pickles(data: bytes) -> Any:
    """Five pickles, of which the last lists the storages that follow, each after its length."""
    stream, storages = io.BytesIO(data), dict[str, np.ndarray]()

    def storage(key: str, dtype: np.dtype, count: int) -> np.ndarray:
        return storages.setdefault(key, np.empty(min(count, len(data)), dtype))

    magic, _, _, content, keys = (_Unpickler(stream, storage).load() for _ in range(5))
    if magic != _MAGIC or sorted(keys) != sorted(storages):
        raise ValueError("It is another kind of file.")
    for key in keys:
        count = int.from_bytes(stream.read(8), "little")
        if (count, stream.readinto(storages[key].view(np.uint8))) != (
            storages[key].size,
            storages[key].nbytes,
        ):
            raise EOFError
    return content


def read(path: epath.PathLike) -> Any:
    """What was saved, with arrays for its tensors."""
    data = epath.Path(path).read_bytes()
    try:
        return _from_zip(data) if data.startswith(b"PK") else _from_pickles(data)
    except _FAULTS:
        raise UserError(
            f"{path} is damaged, or holds more than tensors and would run code when opened. "
            "Save `model.state_dict()` alone."
        ) from None
