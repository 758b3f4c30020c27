"""What users' functions take."""

import annotationlib
import inspect
from collections.abc import Callable, Mapping


def parameters(function: Callable) -> Mapping[str, inspect.Parameter]:
    """By name. An annotation of something that only a type checker imports is left as a `ForwardRef`."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
