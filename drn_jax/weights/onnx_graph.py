"""Translates a traced network into ONNX, one JAX primitive at a time, so edited networks export too.

Each rule takes the graph, the equation and its inputs. An input is a `Tensor`, a `Size` or a constant.
"""

import dataclasses
import itertools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from jax.extend import core

from drn_jax.errors import UserError
from drn_jax.weights.onnx_nodes import NCHW, Graph, Size, Tensor

# Of each pixel alone. The first kind scales as its inputs do.
_SCALING = {"add": "Add", "sub": "Sub", "max": "Max", "min": "Min", "neg": "Neg", "abs": "Abs"}
_OTHERS = {
    **{"exp": "Exp", "log": "Log", "sqrt": "Sqrt", "tanh": "Tanh", "erf": "Erf", "logistic": "Sigmoid"},
    **{"ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less", "eq": "Equal"},
    **{"and": "And", "or": "Or", "not": "Not"},
}


def _unknown(equation: Any) -> UserError:
    return UserError(
        f"The network uses `{equation.primitive.name}` in a way that has no ONNX translation. Add one to "
        "drn_jax/weights/onnx_graph.py, or export to .stablehlo."
    )


def _shape(equation: Any) -> tuple:
    return equation.outvars[0].aval.shape


def _common(equation: Any, inputs: Sequence[Any]) -> Tensor:
    """The axes and the factor that inputs are brought to. Convolutions have the say in the axes."""
    rank, tensors = len(_shape(equation)), [one for one in inputs if isinstance(one, Tensor)]
    offered = [one.axes for one in tensors if len(one.axes) == rank] or [tuple(range(rank))]
    factor = max((one.factor for one in tensors), default=1.0)
    return Tensor("", NCHW if NCHW in offered else offered[0], factor)


def _without(axes: Sequence[int], gone: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis - sum(other < axis for other in gone) for axis in axes if axis not in gone)


def _each(graph: Graph, equation: Any, *inputs: Any) -> Tensor | Size:
    name, like, dtype = equation.primitive.name, _common(equation, inputs), equation.invars[-1].aval.dtype
    if name == "sub" and isinstance(inputs[0], Size) and np.array_equal(inputs[1], 0):  # As in `var`.
        return inputs[0]
    like = like if name in _SCALING else Tensor("", like.axes)
    stored = [graph.stored(one, like.axes, like.factor, dtype) for one in inputs]
    match name:
        case "max" if not isinstance(stored[1], str) and dtype.kind == "f" and not stored[1].any():
            return like.named(graph.add("Relu", stored[0]))
        case "select_n":
            return like.named(graph.add("Where", stored[0], stored[2], stored[1]))
        case "clamp":
            return like.named(graph.add("Min", graph.add("Max", stored[1], stored[0]), stored[2]))
        case "rsqrt":
            return like.named(graph.add("Reciprocal", graph.add("Sqrt", stored[0])))
    return like.named(graph.add((_SCALING | _OTHERS)[name], *stored))


def _product(graph: Graph, equation: Any, a: Any, b: Any) -> Tensor | Size:
    dividing, dtype = equation.primitive.name == "div", equation.outvars[0].aval.dtype
    if not dividing and isinstance(a, Size) and isinstance(b, Size):
        return Size(a.value * b.value)
    a, b = (a, b) if dividing or isinstance(a, Tensor) else (b, a)
    if isinstance(a, Tensor) and dtype.kind == "f":
        if dividing and isinstance(b, Size) and b.value == a.count:
            return dataclasses.replace(a, count=1)
        if not isinstance(b, Tensor | Size) and np.ndim(b) == 0 and 0 < b < np.inf:
            return dataclasses.replace(a, factor=a.factor / float(b) if dividing else a.factor * float(b))
    axes, (first, second) = _common(equation, (a, b)).axes, (getattr(one, "factor", 1.0) for one in (a, b))
    stored = graph.stored(a, axes, first, dtype), graph.stored(b, axes, second, dtype)
    return Tensor(
        graph.add("Div" if dividing else "Mul", *stored), axes, first / second if dividing else first * second
    )


def _power(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    exponent = equation.params.get("y", 2)
    name = graph.add("Pow", graph.stored(x, x.axes, x.factor), np.float32(exponent))
    return Tensor(name, x.axes, x.factor**exponent)


def _cast(graph: Graph, equation: Any, x: Tensor | Size) -> Tensor | Size:
    old, new = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
    if isinstance(x, Size) or old == new:
        return x
    return Tensor(
        graph.add("Cast", graph.stored(x, x.axes), to=onnx.helper.np_dtype_to_tensor_dtype(new)), x.axes
    )


def _transpose(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    return dataclasses.replace(x, axes=tuple(map(list(equation.params["permutation"]).index, x.axes)))


def _reshape(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """Splits and merges axes where they lie. Only those that merge and are apart are brought together."""
    old, new, cuts = equation.invars[0].aval.shape, _shape(equation), [(0, 0)]
    if equation.primitive.name == "reshape" and equation.params["dimensions"]:
        raise _unknown(equation)
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        if i > cuts[-1][0] and j > cuts[-1][1] and math.prod(old[:i]) == math.prod(new[:j]):
            cuts.append((i, j))
    groups = [
        (range(i, k), range(j, m)) for (i, j), (k, m) in itertools.pairwise([*cuts, (len(old), len(new))])
    ]
    groups.sort(key=lambda group: min(map(x.axes.index, group[0]), default=0))
    before, after = (tuple(axis for group in groups for axis in group[side]) for side in (0, 1))
    gathered = graph.stored(dataclasses.replace(x, count=1), before, x.factor)
    return Tensor(
        graph.add("Reshape", gathered, graph.sizes([new[i] for i in after])), after, x.factor, x.count
    )


def _broadcast(graph: Graph, equation: Any, x: Any) -> Tensor:
    old, new, places = equation.invars[0].aval, _shape(equation), equation.params["broadcast_dimensions"]
    if not isinstance(x, Tensor):
        x = Tensor(
            graph.add("Identity", graph.stored(x, range(old.ndim), 1, old.dtype)), tuple(range(old.ndim))
        )
    added = [axis for axis in (NCHW if len(new) == 4 else range(len(new))) if axis not in places]
    result = dataclasses.replace(x, axes=(*(places[axis] for axis in x.axes), *added))
    if added:
        result = result.named(graph.add("Unsqueeze", x.name, graph.sizes(range(old.ndim, len(new)))))
    if math.prod(old.shape) == math.prod(new):
        return result
    return result.named(graph.add("Expand", result.name, graph.sizes(result.ordered(new))))


def _concatenate(graph: Graph, equation: Any, *inputs: Any) -> Tensor:
    filled = [x for x, variable in zip(inputs, equation.invars, strict=True) if 0 not in variable.aval.shape]
    like = _common(equation, filled)
    stored = (graph.stored(x, like.axes, like.factor) for x in filled)
    return like.named(graph.add("Concat", *stored, axis=like.axes.index(equation.params["dimension"])))


def _reduce(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    gone, is_sum = equation.params["axes"], equation.primitive.name == "reduce_sum"
    axes, places = _without(x.axes, gone), graph.sizes([x.axes.index(axis) for axis in gone])
    count = math.prod(equation.invars[0].aval.shape[axis] for axis in gone) if is_sum else 1
    name = graph.add("ReduceMean" if is_sum else "ReduceMax", x.name, places, keepdims=0)
    if isinstance(count, int):
        return Tensor(name, axes, x.factor * count, x.count)
    return Tensor(name, axes, x.factor, x.count * count)


def _sliced(
    graph: Graph, x: Tensor, starts: Sequence, ends: Sequence, steps: Sequence | None = None
) -> Tensor:
    bounds = x.ordered(starts), x.ordered(ends), range(len(starts)), x.ordered(steps or [1] * len(starts))
    return x.named(graph.add("Slice", x.name, *map(graph.sizes, bounds)))


def _slice(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    return _sliced(
        graph, x, *(equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    )


def _reverse(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    turned = [axis in equation.params["dimensions"] for axis in range(len(x.axes))]
    return _sliced(
        graph, x, *zip(*((-1, -(2**62), -1) if one else (0, 2**62, 1) for one in turned), strict=True)
    )


def _pad(graph: Graph, equation: Any, x: Tensor, filling: Any) -> Tensor:
    """Padding by less than 0 cuts, in ONNX as in JAX."""
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if set(between) != {0}:
        raise _unknown(equation)
    amounts = graph.sizes(x.ordered(before) + x.ordered(after))
    name = graph.add("Pad", graph.stored(x, x.axes, x.factor), amounts, graph.stored(filling, (), x.factor))
    return Tensor(name, x.axes, x.factor)


def _iota(graph: Graph, equation: Any) -> Tensor:
    if len(_shape(equation)) != 1:
        raise _unknown(equation)
    dtype = equation.outvars[0].aval.dtype
    return Tensor(
        graph.add("Range", dtype.type(0), graph.number(_shape(equation)[0], dtype), dtype.type(1)), (0,)
    )


def _window(graph: Graph, equation: Any, x: Tensor, corner: Any) -> Tensor:
    """Indexing by slices and numbers, which JAX traces as a `gather` where sizes are symbolic."""
    numbers, sides = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    starts = graph.add("Cast", graph.stored(corner, (0,)), to=onnx.TensorProto.INT64)
    ends = graph.add("Add", starts, graph.sizes([sides[axis] for axis in numbers.start_index_map]))
    name = graph.add("Slice", x.name, starts, ends, [x.axes.index(axis) for axis in numbers.start_index_map])
    if gone := numbers.collapsed_slice_dims:
        name = graph.add("Squeeze", name, [x.axes.index(axis) for axis in gone])
    return dataclasses.replace(x, name=name, axes=_without(x.axes, gone))


def _gather(graph: Graph, equation: Any, x: Any, places: Any) -> Tensor:
    """Only that, and `take` along one axis with its places clipped."""
    if isinstance(x, Tensor) and equation.invars[1].aval.ndim == 1:
        return _window(graph, equation, x, places)
    numbers, shape = equation.params["dimension_numbers"], equation.invars[0].aval.shape
    axis = numbers.start_index_map[0]
    whole = [1 if i == axis else size for i, size in enumerate(shape)]
    takes = (
        numbers.start_index_map == numbers.collapsed_slice_dims == (axis,) and axis not in numbers.offset_dims
    )
    clips = (
        equation.params["mode"].name in ("CLIP", "PROMISE_IN_BOUNDS") and equation.invars[1].aval.ndim == 2
    )
    if not (takes and clips and isinstance(x, Tensor) and list(equation.params["slice_sizes"]) == whole):
        raise _unknown(equation)
    flat = graph.add(
        "Cast", graph.add("Reshape", graph.stored(places, (0, 1)), [-1]), to=onnx.TensorProto.INT64
    )
    clipped = graph.add("Min", graph.add("Max", flat, [0]), graph.sizes([shape[axis] - 1]))
    return x.named(graph.add("Gather", x.name, clipped, axis=x.axes.index(axis)))


def _dot(graph: Graph, equation: Any, a: Any, b: Any) -> Tensor:
    (summed, paired), ranks = equation.params["dimension_numbers"], [v.aval.ndim for v in equation.invars]
    if (
        isinstance(a, Tensor)
        and not isinstance(b, Tensor)
        and ranks[1] == 2
        and len(summed[0]) == 1 > len(paired[0])
    ):
        matrix, axis = np.moveaxis(b, summed[1][0], 0), summed[0][0]
        rest = _without(a.axes, [axis])
        if len(a.axes) == 4 and a.axes[1] == axis:
            name = graph.add("Conv", graph.stored(a, a.axes, a.factor), matrix.T[..., None, None])
            return Tensor(name, (rest[0], 3, *rest[1:]), a.factor)
        last = graph.stored(a, [*(other for other in a.axes if other != axis), axis], a.factor)
        return Tensor(graph.add("MatMul", last, matrix), (*rest, ranks[0] - 1), a.factor)
    left, right = list(string.ascii_lowercase[: ranks[0]]), list(string.ascii_lowercase[13:][: ranks[1]])
    for i, j in zip(summed[0] + paired[0], summed[1] + paired[1], strict=True):
        right[j] = left[i]
    free = [letter for letter in left + right if (letter in left) != (letter in right)]
    formula = "{},{}->{}".format(*map("".join, (left, right, [left[i] for i in paired[0]] + free)))
    factors = [getattr(x, "factor", 1.0) for x in (a, b)]
    operands = map(graph.stored, (a, b), map(range, ranks), factors, strict=True)
    name = graph.add("Einsum", *operands, equation=formula)
    return Tensor(name, tuple(range(len(_shape(equation)))), math.prod(factors))


def _convolve(graph: Graph, equation: Any, x: Tensor, kernel: Any) -> Tensor:
    p = equation.params
    image, taps, output = p["dimension_numbers"]  # Each gives the axes in ONNX's order.
    pads = [side[i] for i in (0, 1) for side in p["padding"]]
    if (
        isinstance(kernel, Tensor)
        or set(p["lhs_dilation"]) != {1}
        or not all(isinstance(n, int) for n in pads)
    ):
        raise _unknown(equation)
    settings = {
        "strides": p["window_strides"],
        "dilations": p["rhs_dilation"],
        "group": p["feature_group_count"],
    }
    inputs = graph.stored(x, image, x.factor), graph.stored(kernel, taps)
    return Tensor(graph.add("Conv", *inputs, pads=pads, **settings), tuple(output), x.factor)


def _pool(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    p = equation.params
    (n, *window, c), dilated = p["window_dimensions"], {*p["base_dilation"], *p["window_dilation"]} != {1}
    if dilated or (n, len(window), c) != (1, 2, 1):
        raise _unknown(equation)
    settings = {
        "strides": p["window_strides"][1:3],
        "pads": [side[i] for i in (0, 1) for side in p["padding"][1:3]],
    }
    name = graph.add(
        "AveragePool", graph.stored(x, NCHW, x.factor), kernel_shape=window, count_include_pad=1, **settings
    )
    return Tensor(name, NCHW, x.factor * math.prod(window))


_RULES: dict[str, Callable[..., Tensor | Size]] = {
    **dict.fromkeys([*_SCALING, *_OTHERS, "select_n", "clamp", "rsqrt"], _each),
    **{"mul": _product, "div": _product, "integer_pow": _power, "square": _power},
    **{"convert_element_type": _cast, "stop_gradient": _cast, "copy": _cast, "transpose": _transpose},
    **{"reshape": _reshape, "squeeze": _reshape, "broadcast_in_dim": _broadcast, "concatenate": _concatenate},
    **{"reduce_sum": _reduce, "reduce_max": _reduce, "reduce_window_sum": _pool, "iota": _iota},
    **{"slice": _slice, "rev": _reverse, "pad": _pad, "gather": _gather},
    **{"dot_general": _dot, "conv_general_dilated": _convolve},
    "dim_as_value": lambda graph, equation: Size(equation.params["dim"]),
}


def _used(jaxpr: Any) -> list:
    """The equations that the results depend on: not the coarser images, nor keys that nothing draws from."""
    needed, used = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            used.append(equation)
    return used[::-1]


def _run(graph: Graph, jaxpr: Any, constants: Sequence[Any], *inputs: Any) -> list:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Any:
        literal = isinstance(variable, core.Literal)
        return np.asarray(variable.val, variable.aval.dtype) if literal else values[variable]

    for equation in _used(jaxpr):
        name, arguments = equation.primitive.name, [read(variable) for variable in equation.invars]
        fixed = all(isinstance(n, int) for variable in equation.outvars for n in variable.aval.shape)
        if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _run(graph, inner.jaxpr, inner.consts, *arguments)
        elif fixed and name != "dim_as_value" and not any(isinstance(x, Tensor | Size) for x in arguments):
            result = equation.primitive.bind(*arguments, **equation.params)  # Of weights alone.
            results = result if equation.primitive.multiple_results else [result]
        elif name in _RULES:
            results = [_RULES[name](graph, equation, *arguments)]
        else:
            raise _unknown(equation)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def translate(program: Any, nhwc_255: bool = False) -> onnx.ModelProto:
    """From the jaxpr of a function of one batch of images to another, both [N, H, W, C] from 0 to 255.

    The model's `lr` and `sr` are [N, C, H, W] from 0 to 1, unless it is to keep `nhwc_255`.
    """
    ends = Tensor("lr", (0, 1, 2, 3)) if nhwc_255 else Tensor("lr", NCHW, 255)
    shapes = [ends.ordered(image.shape) for image in (*program.in_avals, *program.out_avals)]
    graph = Graph(shapes[0])
    (sr,) = _run(graph, program.jaxpr, program.consts, Tensor(graph.stored(ends, NCHW, 255), NCHW, 255))
    return graph.model(graph.stored(sr, ends.axes, ends.factor), shapes, "0-255" if nhwc_255 else "0-1")
