"""The shipped x4 and x8: small networks that train on a laptop.

    drn-jax --config=configs/compact.py:x4 --config.data.train=PHOTOS
    drn-jax --config=configs/compact.py:x8 --config.data.train=PHOTOS --weights=runs/compact-x4

docs/model-cards.md has their times and scores. The variants x4-mild and x8-mild go on from those
weights with mild damage.
"""

from ml_collections import ConfigDict

from drn_jax.config import choose, defaults, use_fast_recipe


def get_config(variant: str = "x4") -> ConfigDict:
    variant = variant.replace("real", "mild")  # As in data.degradation.
    config = use_fast_recipe(defaults())
    scale = config.model.scale = int(choose(variant, "x4", "x8", "x4-mild", "x8-mild")[1])
    config.model.blocks, config.model.width = 8, 32 // scale
    config.steps, config.batch_size, config.crop = 25_000, 6, 28 * scale
    config.data.eval_pictures = 0
    config.eval_every, config.checkpoint_every = 2500, 1000
    if scale == 8:
        config.model.init = "grow"
    if variant != "x4":
        config.steps, config.crop = {"x8": 3500, "x4-mild": 6000, "x8-mild": 2000}[variant], 24 * scale
        config.optimizer.learning_rate = 2e-3 if variant.endswith("mild") else 1e-3
    if variant.endswith("mild"):
        config.data.degradation = "mild"
    return config
