"""A small ×4 network on a few photos that come with scikit-image. No download, no accelerator.

python -m drn_jax.main --config=configs/demo.py
"""

from ml_collections import ConfigDict

from drn_jax.config import defaults, use_fast_recipe


def get_config() -> ConfigDict:
    config = use_fast_recipe(defaults())
    config.model.blocks, config.model.width = 2, 8
    config.data.train = "samples:train"
    config.steps, config.batch_size, config.crop = 1200, 8, 96
    config.eval_every = config.checkpoint_every = 400
    return config
