"""Builds an ONNX graph, putting off transposes and constant factors until something needs them."""

import ast
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from drn_jax.errors import UserError

NCHW = (0, 3, 1, 2)
_OPSET, _IR_VERSION = 18, 8
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A traced array, which is `factor * count` times the graph's tensor `name`, with other axes.

    The factor keeps pictures and their features on the 0-1 scale, and the count keeps sums as means. So
    neither overflows in float16.
    """

    name: str
    axes: tuple[int, ...]  # For each of the tensor's axes, the array's.
    factor: float = 1.0
    count: Any = 1  # A symbolic size.

    def ordered(self, by_axis: Sequence[Any]) -> list:
        """What is given for each of the array's axes, in the tensor's order."""
        return [by_axis[axis] for axis in self.axes]

    def named(self, name: str) -> Tensor:
        return dataclasses.replace(self, name=name)


@dataclasses.dataclass(frozen=True)
class Size:
    """A number that depends on the input's shape."""

    value: Any


class Graph:
    def __init__(self, input_shape: Sequence[Any]) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._known: dict[object, str] = {}  # So that nothing is held or worked out twice.
        self._sides = {str(n): self.add("Shape", "lr", start=i, end=i + 1) for i, n in enumerate(input_shape)}

    def _constant(self, value: np.ndarray) -> str:
        key = (value.dtype, value.shape, value.tobytes())
        if key not in self._known:
            self._known[key] = f"c{len(self._constants)}"
            self._constants.append(onnx.numpy_helper.from_array(value, self._known[key]))
        return self._known[key]

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Each input is a tensor's name or a constant."""
        names = [one if isinstance(one, str) else self._constant(np.asarray(one)) for one in inputs]
        key = (operator, *names, repr(attributes))
        if key not in self._known:
            self._known[key] = f"t{len(self._nodes)}"
            self._nodes.append(onnx.helper.make_node(operator, names, [self._known[key]], **attributes))
        return self._known[key]

    def _size(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Constant(int(number)):
                return np.array([number], np.int64)
            case ast.Name(name):
                return self._sides[name]
            case ast.UnaryOp(ast.USub(), operand):
                return self.add("Neg", value) if isinstance(value := self._size(operand), str) else -value
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self.add(_ARITHMETIC[type(operator)], self._size(left), self._size(right))
            case ast.Call(ast.Name("floordiv"), [left, right]):  # Div alone would round towards 0.
                top, bottom = self._size(left), self._size(right)
                return self.add("Div", self.add("Sub", top, self.add("Mod", top, bottom)), bottom)
            case ast.Call(ast.Name("mod" | "max" | "min" as name), [left, right]):
                return self.add(name.title(), self._size(left), self._size(right))
        raise UserError(
            f"The network has a size, {ast.unparse(expression)}, that cannot go to ONNX. Use .stablehlo."
        )

    def sizes(self, sizes: Sequence[Any]) -> Any:
        """An int64 vector. Free sizes, such as `4*height + 2`, are worked out from the input's shape."""
        parts = [self._size(ast.parse(str(size), mode="eval").body) for size in sizes]
        if any(isinstance(part, str) for part in parts):
            return self.add("Concat", *parts, axis=0) if parts[1:] else parts[0]
        return np.array(parts, np.int64).ravel()

    def number(self, size: Any, dtype: Any) -> str:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.add("Cast", self.add("Squeeze", self.sizes([size])), to=kind)

    def stored(self, value: Any, axes: Sequence[int], factor: float = 1.0, dtype: Any = np.float32) -> Any:
        """A `Tensor`, `Size` or constant over `factor`, as an input with those axes, or none if a scalar."""
        if isinstance(value, Size):
            value = Tensor(self.number(value.value, dtype), ())
        if not isinstance(value, Tensor):
            array = np.asarray(value).transpose(axes if np.ndim(value) else ())
            return array if factor == 1 else array / array.dtype.type(factor)
        name = value.name
        if value.axes and value.axes != tuple(axes):
            name = self.add("Transpose", name, perm=[value.axes.index(axis) for axis in axes])
        if value.factor != factor:
            name = self.add("Mul", name, np.float32(value.factor / factor))
        return name if value.count == 1 else self.add("Mul", name, self.number(value.count, np.float32))

    def model(self, sr: str, shapes: Sequence[Sequence[Any]], scale: str) -> onnx.ModelProto:
        """From `lr` to that tensor, which have these shapes."""
        needed, nodes = {sr}, [onnx.helper.make_node("Identity", [sr], ["sr"])]
        for node in reversed(self._nodes):  # Drops empty arrays, which ONNX mistreats.
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        ends = (
            onnx.helper.make_tensor_value_info(
                name, onnx.TensorProto.FLOAT, [n if isinstance(n, int) else str(n) for n in shape], scale
            )
            for name, shape in zip(("lr", "sr"), shapes, strict=True)
        )
        constants = [constant for constant in self._constants if constant.name in needed]
        return onnx.helper.make_model(
            onnx.helper.make_graph(nodes[::-1], "drn", [next(ends)], [next(ends)], constants),
            producer_name="drn-jax",
            ir_version=_IR_VERSION,
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        )
