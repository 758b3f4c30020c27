"""The sizes between an input and its enlargement. There is one dual for each step between them."""

import itertools
import operator

SCALES = range(2, 9)


def factors(scale: int) -> tuple[int, ...]:
    """The prime factors of `scale`, in the order of enlarging: (2, 3) for 6."""
    prime = next((n for n in range(2, scale + 1) if scale % n == 0), None)
    return () if prime is None else (prime, *factors(scale // prime))


def sizes(scale: int) -> tuple[int, ...]:
    """Of a pyramid's images, as multiples of the input's size: (1, 2, 6) for 6."""
    return tuple(itertools.accumulate(factors(scale), operator.mul, initial=1))


def reductions(scale: int) -> tuple[int, ...]:
    """How many times smaller than HR each of those images is: (6, 3, 1) for 6."""
    return tuple(scale // size for size in sizes(scale))
