"""The paper's recipe at ×4: DRN-S, or DRN-L with `:L`.

    python -m drn_jax.main --config=configs/x4.py

The paper trained on DIV2K and Flickr2K: add --config.data.train=tfds:div2k,FLICKR2K_FOLDER.
Published on Set5: 32.68 dB (S) and 32.74 dB (L).
"""

from ml_collections import ConfigDict

from drn_jax.config import paper


def get_config(variant: str = "S") -> ConfigDict:
    return paper(4, variant)
