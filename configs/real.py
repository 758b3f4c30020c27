"""Small DRNs for real pictures. They need the `video` extra to train.

    DATA=--config.data.train=PHOTOS,drawn:220:FONTS
    drn-jax --config=configs/real.py:x2 $DATA
    drn-jax --config=configs/real.py:x4 $DATA --weights=x4
    drn-jax --config=configs/real.py:x8 $DATA --weights=runs/real-x4

The shipped `-real` weights are those of configs/swift.py.
"""

from ml_collections import ConfigDict

from drn_jax.config import choose, defaults, use_fast_recipe


def get_config(variant: str = "x4") -> ConfigDict:
    config = use_fast_recipe(defaults())
    scale = config.model.scale = int(choose(variant, "x2", "x4", "x8")[1])
    config.model.blocks, config.model.width = 16 if scale == 2 else 8, 32 // scale
    config.steps = {2: 8000, 4: 13_000, 8: 3000}[scale]
    config.batch_size, config.crop = 8, min(32 * scale, 192)
    config.data.degradation, config.data.candidates = "wild", 3
    config.loss.squared_weight = 0.03
    config.optimizer.learning_rate = 3e-3 if scale == 2 else 1.5e-3
    config.eval_every, config.checkpoint_every = 5000, 1000
    if scale == 8:
        config.model.init = "grow"
    return config
