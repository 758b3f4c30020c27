"""Runs on the user's own data: the validation split, pairs, depth, and that they learn."""

import shutil

import numpy as np
import pytest
from helpers import FIXTURES, TINY, flags, photo, train_command

import drn_jax
from drn_jax import config_files
from drn_jax.data import selection
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, resize, scores
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.training.validation import Validation
from drn_jax.training.workdir import logs
from drn_jax.weights import lookup


def _chosen(folder, earlier=None, adapting=False, **data):
    settings = TINY | {"data.train": folder, "data.eval": "auto"} | {f"data.{k}": v for k, v in data.items()}
    chosen = selection.choose(config_files.load_config("configs/x4.py", flags(settings)), earlier, adapting)
    return [entry.name for entry in chosen.training], [
        x.name for one in chosen.validation.values() for x in one
    ]


@pytest.mark.parametrize(("count", "held_out"), [(1, 0), (2, 1), (25, 2), (130, 10)])
def test_a_folder_gets_a_small_validation_split(tmp_path, count, held_out):
    png = files.encode(files.Picture(photo(20, 20)))
    for i in range(count):
        (tmp_path / f"{i}.png").write_bytes(png)
    training, validation = _chosen(tmp_path)
    assert len(validation) == held_out and len({*training, *validation}) == len(training) + held_out == count
    assert len(_chosen(tmp_path, eval="")[0]) == count


def test_a_run_keeps_the_split_that_it_began_with(photos):
    training, validation = _chosen(photos)
    for changed in ({}, {"eval": ""}, {"eval": photos}, {"eval_pictures": 3}):
        assert _chosen(photos, {"held_out": 1}, **changed)[0] == training
    assert _chosen(photos, {"held_out": 0}) == (sorted(training + validation), [])
    with pytest.raises(UserError, match="eval_lr needs"):
        _chosen(photos, eval_lr=photos)


def test_a_run_of_version_0_2_reads_its_pictures_as_it_did(cli, photos, tmp_path):
    """That version had no split, cut 16 bits to 8, and did not know this LR folder."""
    for path in photos.iterdir():
        pixels = files.read(path).colour
        files.write(tmp_path / "in/HR" / path.name, pixels.astype(np.uint16) * 257)
        files.write(tmp_path / "in/LR" / path.name, pixels[::2, ::2] // 2)
    shutil.unpack_archive(FIXTURES / "format_1/adam.zip", run := tmp_path / "run")
    wanted = logs.read_metrics(run)[-1]
    for steps in (3, 4):
        said = cli(*train_command(run, tmp_path / "in", steps=steps, data__eval="auto")).err
        assert ("Version 0.2 began this run" in said) == ("code has changed" in said) == (steps == 3)
    assert logs.read_metrics(run)[-1]["loss"] == pytest.approx(wanted["loss"], rel=1e-5)


def test_one_channel_pairs_of_12_bits_train_as_at_full_range(cli, tmp_path):
    def train(name, white):
        for i in range(3):
            hr = photo(48, 56, 60 * i).mean(axis=2, keepdims=True)
            for kind, levels in (("sharp", hr), ("soft", hr[::2, ::2] * 0.9)):
                files.write(
                    tmp_path / f"{name}/{kind}/{i}.png", (levels * white / 255 + 0.5).astype(np.uint16)
                )
        settings = {
            "steps": 6,
            "model__channels": 1,
            "data__white": white,
            "data__eval": "auto",
            "data__train_lr": tmp_path / name / "soft",
        }
        said = cli(*train_command(tmp_path / name / "run", tmp_path / name / "sharp", **settings)).err
        assert "Paired 3 picture(s)" in said and "for validation: 0.png" in said
        return logs.read_metrics(tmp_path / name / "run")[-1]

    narrow, full = train("narrow", 4095), train("full", 65535)
    assert narrow["loss"] == pytest.approx(full["loss"], rel=1e-3)
    assert narrow["psnr"] == pytest.approx(full["psnr"], abs=0.01)
    lr, hr = (files.read(tmp_path / f"narrow/{kind}/0.png").colour for kind in ("soft", "sharp"))
    sr = Predictor(lookup.load(tmp_path / "narrow/run")).upscale(lr)
    assert narrow["psnr"] == pytest.approx(scores.psnr(sr, hr, 2, 4095), abs=1e-3)


def test_training_and_adaptation_improve_a_held_out_score(cli, photos, tmp_path):
    """Scored here, on a part of the photo that neither sees. Adaptation is to noisy LR."""
    hr, rng = photo(96, 96, 100, 280), np.random.default_rng(0)
    camera = degradations.Degradation(degradations.Kernel("area"), noise=25)

    def score(run, lr):
        return scores.psnr(Predictor(lookup.load(tmp_path / run)).upscale(lr), hr, 2)

    settings = {name: value for name, value in TINY.items() if name.startswith(("model.", "data."))}
    common = flags({"data.train": photos, "batch_size": 4, "crop": 32, "steps": 150})
    cli("train", "--config=configs/demo.py", f"--workdir={tmp_path / 'trained'}", *flags(settings), *common)
    clean = resize.shrink(hr, 2)
    assert score("trained", clean) > scores.psnr(resize.enlarge(clean, 2), hr, 2) + 0.3

    for i in range(4):
        files.write(tmp_path / f"footage/{i}.png", camera(photo(192, 192, 256 + 20 * i, 80 * i), 2, rng))
    words = f"--weights={tmp_path / 'trained'}", f"--workdir={tmp_path / 'adapted'}", "--config.data.eval="
    cli("adapt", tmp_path / "footage", *words, *common)
    noisy = camera(hr, 2, rng)
    assert score("adapted", noisy) > score("trained", noisy) + 0.5


def test_named_sets_are_scored_whole_and_apart_as_eval_scores_them(photos, tmp_path, logged):
    for i in range(12):
        files.write(tmp_path / f"many/HR/{i}.png", photo(24, 24, 30 * i))
    files.write(tmp_path / "few/a.png", photo(32, 32))
    files.write(tmp_path / "few/blank.png", 0 * photo(32, 32))
    sets, metrics = [tmp_path / "many/HR", tmp_path / "few"], {"worst": lambda sr, hr: np.abs(sr - hr).max()}
    settings = TINY | {"data.train": photos, "data.eval": ",".join(map(str, sets))}
    config = config_files.load_config("configs/x4.py", flags(settings))
    decoded = selection.decode(selection.choose(config, None, False), config, ())
    assert "few/blank.png" in logged[0]
    validation = Validation(decoded.validation, None, metrics)
    wanted = drn_jax.evaluate("bicubic", sets, scale=2, metrics=metrics)
    keys = "psnr", "ssim", "worst"
    apart = {f"{name}/{key}": wanted[name][key] for name in ("many", "few") for key in keys}
    assert validation.count == 12
    assert validation.score(None) == pytest.approx({key: wanted["many"][key] for key in keys} | apart)
