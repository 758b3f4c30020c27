"""The paper's recipe at ×8: DRN-S, or DRN-L with `:L`.

    python -m drn_jax.main --config=configs/x8.py

The paper trained on DIV2K and Flickr2K: add --config.data.train=tfds:div2k,FLICKR2K_FOLDER.
Published on Set5: 27.41 dB (S) and 27.43 dB (L).
"""

from ml_collections import ConfigDict

from drn_jax.config import paper


def get_config(variant: str = "S") -> ConfigDict:
    return paper(8, variant)
