"""Networks saved in `models/` and a term added to `losses.py`, in a copy of the package."""

import shutil

from helpers import FIXTURES, ROOT, finish, photo, python

from drn_jax.imaging.io import files

TERM = """

def steps(image):
    return jnp.diff(image, axis=1)


def edges(loop: Loop, gain: float = 1.0) -> jax.Array:
    return gain * loop.paired * distance(steps(loop.sr[-1]), steps(loop.targets[-1]))
"""
COMMANDS = """\
drn-jax train --config=configs/demo.py --config.model.network=mine --config.model.features=16 \
--config.loss.edges_weight=0.5 --config.steps=6 --workdir=runs/mine
drn-jax eval Set5 --weights=runs/mine --weights=x4 --output=scores
drn-jax upscale photo.png --weights=runs/mine
drn-jax convert runs/mine --output=mine.stablehlo
"""


def test_three_networks_and_a_loss_term(tmp_path):
    for folder in ("drn_jax", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copytree(FIXTURES / "networks", tmp_path / "drn_jax/models", dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/forked.py", tmp_path)
    with (tmp_path / "drn_jax/training/losses.py").open("a") as losses:
        losses.write(TERM)
    files.write(tmp_path / "photo.png", photo(23, 37))
    files.write(tmp_path / "Set5/a.png", photo(93, 150))
    finish(python("forked.py", COMMANDS, cwd=tmp_path))
