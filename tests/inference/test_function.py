"""`drn_jax.load(W)` under JAX's transformations, on the CPU's fast paths, against the plain network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, photo, relative
from jax.flatten_util import ravel_pytree

import drn_jax
from drn_jax.kernels import convolution, winograd

LR = np.stack([photo(5, 6), photo(5, 6, 100)]).astype(np.float32)
TANGENT = np.random.default_rng(0).normal(size=LR.shape).astype(np.float32)


def _energy(f):
    return lambda *args: jnp.square(f(*args) / 100).sum()


def _penalty(f):
    return lambda params: jnp.square(jax.grad(_energy(f), 1)(params, LR)).sum()


TRANSFORMS = {
    "vmap of grad": lambda f, p: jax.vmap(jax.grad(_energy(f), (0, 1)), (None, 0))(p, LR[:, None]),
    "jvp": lambda f, p: jax.jvp(f, (p, LR), (p, TANGENT)),
    "vmap of jvp": lambda f, p: jax.vmap(lambda t: jax.jvp(lambda x: f(p, x), (LR,), (t,))[1])(TANGENT[None]),
    "second grad": lambda f, p: jax.grad(_penalty(f))(p),
    "jvp of grad": lambda f, p: jax.jvp(jax.grad(_energy(lambda x: f(p, x))), (LR,), (TANGENT,))[1],
}


@pytest.mark.parametrize(
    ("name", "compiler"), [*((name, True) for name in TRANSFORMS), ("second grad", False)]
)
def test_transformations(name, compiler, monkeypatch):
    if not compiler:
        monkeypatch.setattr(winograd, "available", lambda: False)
    model = drn_jax.load(FIXTURES / "vectors/x2_b2_f8/weights.safetensors")

    def plain(params, lr):
        with convolution.plain_only():
            return model.model.enlarge(params, lr)[-1]

    jax.clear_caches()
    ours, wanted = (
        jax.jit(lambda p, f=f: TRANSFORMS[name](f, p))(model.params) for f in (model.apply, plain)
    )
    jax.clear_caches()
    assert relative(*(ravel_pytree(tree)[0] for tree in (ours, wanted))) < 1e-4


def test_the_call_is_what_upscale_rounds():
    model = drn_jax.load("x4")
    assert np.abs(np.clip(model(LR)[1], 0, 255) - model.upscale(LR[1].astype(np.uint8))).max() < 0.51
    with pytest.raises(ValueError, match="call `upscale`"):
        model(LR[0])
