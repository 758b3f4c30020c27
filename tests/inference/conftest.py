import functools

import pytest
from stand_in import Repeater

from drn_jax.inference import predictor
from drn_jax.weights import lookup

_load = functools.cache(lookup.load)


@pytest.fixture
def repeater(monkeypatch):
    """Puts a stand-in in the network's place. Gives the list of the pictures that it has been shown."""
    shown = []
    monkeypatch.setattr(Repeater, "before", staticmethod(shown.append))
    monkeypatch.setattr(predictor, "Predictor", Repeater)
    monkeypatch.setattr(lookup, "load", _load)
    return shown
