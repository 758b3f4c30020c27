"""`upscale` with an enlarger that costs nothing. As a script, it takes the command's own arguments."""

import sys

import numpy as np

from drn_jax import main
from drn_jax.inference import predictor


class Repeater:
    """Repeats each pixel, and calls `before` with each picture."""

    before = staticmethod(lambda lr: None)

    def __init__(self, weights, tile=None):
        self.scale = weights.model.scale

    def upscale(self, lr, self_ensemble=False, **options):
        self.before(lr)
        return np.repeat(np.repeat(lr, self.scale, 0), self.scale, 1)


if __name__ == "__main__":
    predictor.Predictor = Repeater
    sys.exit(main.main())
