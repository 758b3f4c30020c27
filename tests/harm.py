"""Ways in which a file's bytes get damaged."""

import numpy as np

DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "noise": lambda data: np.random.default_rng(0).bytes(len(data)),
    "one bit": lambda data: data[: (i := len(data) // 3)] + bytes([data[i] ^ 1]) + data[i + 1 :],
}
