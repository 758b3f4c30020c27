"""Does what docs/forking.md says, with the page's own code, to a copy of the package."""

import json
import re
import shutil

from helpers import ROOT, difference, finish, photo, python

from drn_jax.imaging import files

_SCRIPT = """
import json, sys, drn_jax
from drn_jax.imaging import files
from drn_jax.main import main
assert not any(map(main, json.loads(sys.argv[1])))
files.write("whole.png", drn_jax.load("runs/fork").upscale(files.read("photo.png").rgb()))
"""


def test_another_network_and_loss(tmp_path):
    network, loss, commands = re.findall(
        r"```\w+\n(.*?)```", (ROOT / "docs/forking.md").read_text(), re.DOTALL
    )
    for folder in ("drn_jax", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "drn_jax/models/primal.py").write_text(network)
    losses = tmp_path / "drn_jax/training/losses.py"
    edited, count = re.subn(r"return jnp.abs\(images - targets\).*", loss.strip(), losses.read_text())
    assert count == 1
    losses.write_text(edited)
    files.write(tmp_path / "photo.png", photo(40, 70))

    finish(
        python("-c", _SCRIPT, json.dumps([line.split()[1:] for line in commands.splitlines()]), cwd=tmp_path)
    )
    assert b"primal/Conv_0/kernel" in (tmp_path / "runs/fork/weights.safetensors").read_bytes()
    assert difference(*(files.read(tmp_path / name).rgb() for name in ("photo_x4.png", "whole.png"))) <= 1
    assert (tmp_path / "fork.onnx").exists()
