"""Does what docs/forking.md says, with the page's own code, to a copy of the package."""

import re
import shutil

from helpers import FIXTURES, ROOT, finish, photo, python

from drn_jax.imaging.io import files

_, NETWORK, TERM, COMMANDS, REACH_CHECK = re.findall(
    r"```\w+\n(.*?)```", (ROOT / "docs/forking.md").read_text(), re.DOTALL
)


def test_three_networks_and_a_loss_term(tmp_path):
    for folder in ("drn_jax", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copytree(FIXTURES / "networks", tmp_path / "drn_jax/models", dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/forked.py", tmp_path)
    (tmp_path / "drn_jax/models/mine.py").write_text(NETWORK)
    with (tmp_path / "drn_jax/training/losses.py").open("a") as losses:
        losses.write(TERM)
    files.write(tmp_path / "photo.png", photo(23, 37))
    files.write(tmp_path / "Set5/a.png", photo(93, 150))
    finish(python("forked.py", COMMANDS, cwd=tmp_path))


def test_the_check_of_reach():
    exec(REACH_CHECK)
