"""`upscale` with an enlarger that costs nothing. As a script, it takes the command's own arguments."""

import functools
import sys

import numpy as np
import pytest

from drn_jax import main
from drn_jax.inference import predictor
from drn_jax.weights import lookup

_load = functools.cache(lookup.load)


class Repeater:
    """Repeats each pixel, and calls `before` with each picture."""

    before = staticmethod(lambda lr: None)

    def __init__(self, weights, tile=None):
        self.model, self.scale = weights.model, weights.model.scale

    def upscale(self, lr, self_ensemble=False, **options):
        self.before(lr)
        return np.repeat(np.repeat(lr, self.scale, 0), self.scale, 1)


@pytest.fixture
def repeater(monkeypatch):
    """Puts a stand-in in the network's place. Gives the list of the pictures that it has been shown."""
    shown = []
    monkeypatch.setattr(Repeater, "before", staticmethod(shown.append))
    monkeypatch.setattr(predictor, "Predictor", Repeater)
    monkeypatch.setattr(lookup, "load", _load)
    return shown


if __name__ == "__main__":
    predictor.Predictor = Repeater
    sys.exit(main.main())
