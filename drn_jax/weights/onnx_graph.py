"""Translates a traced network into ONNX, one JAX primitive at a time, so edited networks export too."""

import ast
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core

from drn_jax.errors import UserError

_OPSET, _IR_VERSION = 18, 8
_SAME = {
    **{"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min", "neg": "Neg"},
    **{"abs": "Abs", "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "tanh": "Tanh", "erf": "Erf"},
    **{"logistic": "Sigmoid", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
}
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}
Value = str | np.ndarray | jax.Array  # The name of a tensor in the graph, or a constant, which may be a key.


def _used(jaxpr: Any) -> list:
    """The equations that the results depend on: not the coarser images, nor keys that nothing draws from."""
    needed, used = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            used.append(equation)
    return used[::-1]


class _Graph:
    def __init__(self, input_shape: Sequence[Any]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._sizes = {
            str(size): self.add("Shape", "lr", start=i, end=i + 1) for i, size in enumerate(input_shape)
        }

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    onnx.numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(onnx.helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _size(self, expression: ast.expr) -> Value:
        match expression:
            case ast.Constant(int(number)):
                return np.array([number], np.int64)
            case ast.Name(name):
                return self._sizes[name]
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self.add(_ARITHMETIC[type(operator)], self._size(left), self._size(right))
        raise UserError(
            f"The network has a size, {ast.unparse(expression)}, that cannot go to ONNX. Use .stablehlo."
        )

    def sizes(self, sizes: Sequence[Any]) -> Value:
        """An int64 vector. Free sizes, such as `4*height + 2`, are worked out from the input's shape."""
        parts = [self._size(ast.parse(str(size), mode="eval").body) for size in sizes]
        if any(isinstance(part, str) for part in parts):
            return self.add("Concat", *parts, axis=0)
        return np.array(parts, np.int64).ravel()

    def run(self, jaxpr: Any, constants: Sequence[Any], *inputs: Value) -> list[Value]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(variable: Any) -> Value:
            return (
                np.asarray(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
                if isinstance(variable, core.Literal)
                else values[variable]
            )

        for equation in _used(jaxpr):
            arguments = [read(variable) for variable in equation.invars]
            fixed = all(isinstance(n, int) for variable in equation.outvars for n in variable.aval.shape)
            if inner := equation.params.get("jaxpr") or equation.params.get("call_jaxpr"):
                if equation.primitive.name not in ("jit", "custom_jvp_call", "custom_vjp_call"):
                    raise _unknown(equation)
                results = self.run(inner.jaxpr, inner.consts, *arguments)
            elif arguments and fixed and not any(isinstance(value, str) for value in arguments):
                result = equation.primitive.bind(*arguments, **equation.params)  # Of weights alone.
                results = result if equation.primitive.multiple_results else [result]
            else:
                results = [self._translate(equation, *arguments)]
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _translate(self, equation: Any, *inputs: Value) -> str:
        name, p, result = equation.primitive.name, equation.params, equation.outvars[0].aval
        add, sizes = self.add, self.sizes
        ranks = [variable.aval.ndim for variable in equation.invars]
        if name in _SAME:
            return add(_SAME[name], *inputs)
        match name:
            case "select_n":
                return add("Where", inputs[0], inputs[2], inputs[1])
            case "convert_element_type" | "dim_as_value":
                value = inputs[0] if inputs else add("Squeeze", sizes([p["dim"]]))
                return add("Cast", value, to=onnx.helper.np_dtype_to_tensor_dtype(result.dtype))
            case "reshape" | "squeeze" if not p.get("dimensions") or name == "squeeze":
                return add("Reshape", inputs[0], sizes(result.shape))
            case "transpose":
                return add("Transpose", inputs[0], perm=p["permutation"])
            case "concatenate":
                filled = [x for x, v in zip(inputs, equation.invars, strict=True) if 0 not in v.aval.shape]
                return add("Concat", *filled, axis=p["dimension"])
            case "reduce_sum":
                return add("ReduceSum", inputs[0], sizes(p["axes"]), keepdims=0)
            case "slice" if set(p["strides"] or [1]) == {1}:
                return add("Slice", inputs[0], sizes(p["start_indices"]), sizes(p["limit_indices"]))
            case "broadcast_in_dim":
                new_axes = [axis for axis in range(result.ndim) if axis not in p["broadcast_dimensions"]]
                value = add("Unsqueeze", inputs[0], sizes(new_axes)) if new_axes else inputs[0]
                return add("Expand", value, sizes(result.shape))
            case "dot_general" if ranks[1] == 2 and p["dimension_numbers"] == (
                ((ranks[0] - 1,), (0,)),
                ((), ()),
            ):
                return add("MatMul", *inputs)
            case "conv_general_dilated" if set(p["lhs_dilation"]) == {1} and not isinstance(inputs[1], str):
                image, kernel, output = p["dimension_numbers"]  # Each gives the axes in ONNX's order.
                convolved = add(
                    "Conv",
                    add("Transpose", inputs[0], perm=image),
                    inputs[1].transpose(kernel),
                    strides=p["window_strides"],
                    pads=np.transpose(p["padding"]).ravel().tolist(),
                    dilations=p["rhs_dilation"],
                    group=p["feature_group_count"],
                )
                return add("Transpose", convolved, perm=np.argsort(output).tolist())
        raise _unknown(equation)


def _unknown(equation: Any) -> UserError:
    return UserError(
        f"The network uses `{equation.primitive.name}` in a way that has no ONNX translation. Add one to "
        "drn_jax/weights/onnx_graph.py, or export to .stablehlo."
    )


def translate(program: Any) -> onnx.ModelProto:
    """From the jaxpr of a function of one image, `lr`, to another, `sr`."""
    (lr,), (sr,) = program.in_avals, program.out_avals
    graph = _Graph(lr.shape)
    graph.add("Identity", *graph.run(program.jaxpr, program.consts, "lr"))
    graph.nodes[-1].output[0] = "sr"

    needed, nodes = {"sr"}, []
    for node in reversed(graph.nodes):  # Drops empty arrays, which ONNX mistreats.
        if node.output[0] in needed:
            needed.update(node.input)
            nodes.append(node)
    constants = [constant for constant in graph.constants if constant.name in needed]

    def described(name: str, image: Any) -> list[onnx.ValueInfoProto]:
        shape = [size if isinstance(size, int) else str(size) for size in image.shape]
        return [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape, "0-255")]

    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes[::-1], "drn", described("lr", lr), described("sr", sr), constants),
        producer_name="drn-jax",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
