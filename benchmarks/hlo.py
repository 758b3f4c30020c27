"""Counts what a compiled GPU program launches and moves, from XLA's text of it."""

import collections
import math
import re
from typing import Any, NamedTuple

_COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "collective-permute", "reduce-scatter")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class Launch(NamedTuple):
    kind: str
    read: int
    written: int
    times: int


def _bytes(shape: str, library_call: bool) -> int:
    arrays = _ARRAY.findall(shape)
    if library_call and len(arrays) > 1 and arrays[-1][0] in ("u8", "s8"):  # cuDNN's or cuBLAS's workspace.
        arrays.pop()
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, dims.split(",")))) for _, bits, dims in arrays
    )


def _launches(computations: dict[str, list[str]], name: str, times: int) -> list[Launch]:
    sizes, found = {}, []
    for match in filter(None, map(_INSTRUCTION.match, computations[name])):
        label, shape, operation, operands, rest = match.groups("")
        sizes[label] = _bytes(shape, operation == "custom-call")
        read = sum(sizes.get(operand, 0) for operand in set(re.findall(r"%([^\s,]+)", operands)))
        if operation == "while":
            turns = int(re.findall(r"known_trip_count\W+n\W+(\d+)", rest)[0])
            found += _launches(computations, re.findall(r"body=%([^\s,]+)", rest)[0], times * turns)
        elif operation in ("call", "async-start"):
            found += _launches(computations, re.findall(r"(?:to_apply|calls)=%([^\s,]+)", rest)[0], times)
        elif operation.removesuffix("-start") in _COLLECTIVES:
            found.append(Launch(operation.removesuffix("-start"), read, read, times))
        elif operation in ("fusion", "copy", "custom-call"):
            target = re.findall(r'custom_call_target="(.+?)"', rest)
            found.append(
                Launch(target[0] if target else re.sub(r"[._]\d+", "", label), read, sizes[label], times)
            )
    return found


def report(compiled: Any) -> dict[str, Any]:
    """For one card. Bytes moved count each kernel's operands and results whole, so caches make it less."""
    computations: dict[str, list[str]] = {}
    for line in compiled.as_text().splitlines():
        if start := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
            lines = computations["ENTRY" if start[1] else start[2]] = []
        elif computations:
            lines.append(line)
    launches, moved = _launches(computations, "ENTRY", 1), collections.Counter()  # type: ignore[var-annotated]
    for one in launches:
        moved[one.kind] += one.times * (one.read + one.written) / 1e9
    shared, memory = [one for one in launches if one.kind in _COLLECTIVES], compiled.memory_analysis()
    held = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return {
        "kernels": sum(one.times for one in launches),
        "gigabytes": moved.total(),
        "memory_gib": (held - memory.alias_size_in_bytes) / 2**30,
        "collectives": dict(
            sum((collections.Counter({one.kind: one.times}) for one in shared), collections.Counter())
        ),
        "collective_megabytes": sum(one.times * one.read for one in shared) / 1e6,
        "gigabytes_by_kind": dict(moved.most_common(12)),
    }
