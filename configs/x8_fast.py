"""DRN-S ×8, or DRN-L with `:L`, by our recipe: the same network in far fewer steps.

    python -m drn_jax.main --config=configs/x8_fast.py

docs/results.md measures the recipe on short runs. This length has not been run.
"""

from ml_collections import ConfigDict

from drn_jax.config import paper, use_fast_recipe


def get_config(variant: str = "S") -> ConfigDict:
    config = use_fast_recipe(paper(8, variant))
    config.steps, config.crop = 100_000, 48 * 8
    config.optimizer.learning_rate = 2e-3
    config.optimizer.warmup_steps = 500
    return config
