"""Adapts trained weights to LR pictures that have no HR version. The weights set the model's sizes.

    drn-jax adapt LR_FOLDER_OR_VIDEO --config.data.train=PHOTOS

The default makes its pairs with the degradation that it estimates from the LR pictures.
`--config=configs/adapt.py:paper` is Algorithm 1 as published. docs/adaptation.md compares them.
"""

from ml_collections import ConfigDict

from drn_jax.config import choose, defaults, use_fast_recipe


def get_config(variant: str = "estimate") -> ConfigDict:
    config = defaults()
    config.data.train = "samples:train"
    config.steps, config.batch_size, config.crop = 800, 8, 128
    config.eval_every = config.checkpoint_every = 400
    if choose(variant, "estimate", "paper") == "estimate":
        use_fast_recipe(config)
        config.optimizer.learning_rate = 2e-3  # Or the network's `tuning_rate`, if that is less.
        config.data.degradation = "estimate"
        config.adapt.drawn_share = 0.25
    return config
