import pytest
from helpers import ROOT, finish, python

from drn_jax import config_files
from drn_jax.training import experiment


def test_help_imports_nothing_heavy():
    (said,) = finish(python("-X", "importtime", "-m", "drn_jax.main", "--help"))
    imported = {line.split("|")[-1].strip() for line in said.splitlines()}
    assert "upscale" in said and "argparse" in imported and not imported & {"jax", "numpy"}


@pytest.mark.parametrize(
    "name",
    [path.name for path in sorted((ROOT / "configs").glob("[a-z]*.py"))]
    + ["x8.py:L", "adapt.py:paper", "swift.py:x3", "swift.py:x4-real", "compact.py:x8", "compact.py:x4-real"],
)
def test_every_config_is_valid_and_found_from_anywhere(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = config_files.load_config(f"configs/{name}", ["--config.steps=7", "--config.model.init=bicubic"])
    assert experiment.resolve(config, "run").config.optimizer.schedule_steps == 7
