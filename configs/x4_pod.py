"""The paper's recipe at eight times the batch, for up to 256 chips with a whole crop each.

    python -m drn_jax.main --config=configs/x4_pod.py --workdir=gs://BUCKET/x4 --cluster

It sees as many crops as the paper's, and Adam's rate grows with the root of the batch. It has
never been run at this size. For the paper's own batch on a pod, use x4.py: see docs/pods.md.
"""

from ml_collections import ConfigDict

from drn_jax.config import paper


def get_config(variant: str = "S") -> ConfigDict:
    config = paper(4, variant)
    config.batch_size, config.steps = 256, 125_000
    config.optimizer.learning_rate = 2.8e-4
    config.optimizer.warmup_steps = 2000
    config.optimizer.b2 = 0.99
    return config
