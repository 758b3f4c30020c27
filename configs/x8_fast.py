"""DRN-S ×8, or DRN-L with `:L`, by our recipe: the same network in far fewer steps.

    python -m drn_jax.main --config=configs/x8_fast.py

docs/results.md measures the recipe on short runs. This length has not been run.
"""

from ml_collections import ConfigDict

from drn_jax.config import fast


def get_config(variant: str = "S") -> ConfigDict:
    return fast(8, variant)
