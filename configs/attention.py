"""A small window-attention network, `drn_jax/models/attention.py`, by our recipe.

    drn-jax --config=configs/attention.py --config.data.train=PHOTOS

docs/results.md compares it with the compact DRN at equal training time.
"""

from ml_collections import ConfigDict

from drn_jax.config import defaults, use_fast_recipe


def get_config() -> ConfigDict:
    config = use_fast_recipe(defaults())
    config.model.network = "attention"
    config.data.train = "samples:train"
    config.steps, config.batch_size, config.crop = 25_000, 6, 96
    config.eval_every, config.checkpoint_every = 2500, 1000
    return config
