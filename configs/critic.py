"""Trains weights on against a critic, which rewards texture that looks real.

    drn-jax --config=configs/critic.py --weights=x4-real --config.data.train=PHOTOS

It buys LPIPS with PSNR and with specks, so no shipped weights use it. See docs/forking.md.
"""

from collections.abc import Callable

import jax
import optax
from flax import linen as nn
from ml_collections import ConfigDict

import drn_jax
from drn_jax.models.layers import Conv
from drn_jax.training.losses import Loop


class Critic(nn.Module):
    """A score for each patch, high for a real photo: [N, H, W, C] to [N, patches]."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = images / 32 - 4
        for features in (16, 32, 64):
            x = nn.avg_pool(nn.leaky_relu(Conv(features)(x), 0.2), (2, 2), (2, 2))
        return Conv(1)(nn.leaky_relu(Conv(64)(x), 0.2)).reshape(len(x), -1)


def fooling(loop: Loop, critic: Callable) -> jax.Array:
    return nn.softplus(-critic(loop.sr[-1])).mean(axis=1)


def judging(loop: Loop, critic: Callable) -> jax.Array:
    real = loop.paired * nn.softplus(-critic(loop.hr)).mean(axis=1) / loop.paired.mean()
    return real + nn.softplus(critic(loop.sr[-1])).mean(axis=1)


def get_config() -> ConfigDict:
    config = drn_jax.load_config("demo")
    config.steps, config.data.degradation, config.data.candidates = 600, "wild", 3
    config.optimizer.name, config.optimizer.learning_rate = lambda rate: optax.adam(rate, 0.5, 0.99), 3e-4
    config.optimizer.ema = 0.99  # Adversarial training never settles.
    critic = drn_jax.Term(fooling, Critic(), objective=judging, optimizer=optax.adam(3e-4, 0.5, 0.99))
    config.loss.terms, config.loss.critic_weight = {"critic": critic}, 20.0
    return config
