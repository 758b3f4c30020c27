"""The shipped x4-s: DRN-S ×4 by our recipe, at a length that two CPU cores train in four hours.

python benchmarks/photos.py --output=runs/pictures
drn-jax --config=configs/x4_s.py
"""

from ml_collections import ConfigDict

from drn_jax.config import fast


def get_config() -> ConfigDict:
    config = fast(4)
    config.data.train = "runs/pictures/photos,runs/pictures/art"
    config.data.eval, config.data.eval_pictures = "runs/pictures/held_out", 0
    config.steps, config.batch_size, config.crop = 10_500, 6, 128
    config.optimizer.learning_rate, config.optimizer.warmup_steps = 1e-3, 200
    config.optimizer.weight_decay = 0.15  # With less, the kernels grow until whole blocks go silent.
    config.eval_every, config.checkpoint_every = 1000, 250
    return config
