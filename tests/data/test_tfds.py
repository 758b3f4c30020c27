import functools
import hashlib
import http.server
import sys
import threading
import zipfile

import pytest
import tensorflow_datasets as tfds
from helpers import free_port, photo, train_command

from drn_jax.data import div2k, sources
from drn_jax.errors import UserError
from drn_jax.imaging import files
from drn_jax.training import logs


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Small stand-ins for DIV2K's two zips, served on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        for split, count in (("train", 3), ("validation", 1)):
            with zipfile.ZipFile(path := tmp_path / f"{split}.zip", "w") as archive:
                for i in range(count):
                    archive.writestr(f"HR/000{i}.png", files.encode(files.Picture(photo(40, 48, top=50 * i))))
            url, data = f"http://127.0.0.1:{httpd.server_port}/{path.name}", path.read_bytes()
            monkeypatch.setitem(
                div2k.ARCHIVES, split, div2k.Archive(url, len(data), hashlib.sha256(data).hexdigest())
            )
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_div2k_is_fetched_once_and_trained_on(server, cli, tmp_path):
    settings = {"steps": 1, "data__eval": "auto", "data__tfds_dir": tmp_path / "tfds"}
    said = cli(*train_command(tmp_path / "run", "tfds:div2k", **settings)).err
    assert said.index("Cost:") < said.index("is a download of")
    assert "psnr" in logs.read_metrics(tmp_path / "run")[-1]
    assert "tensorflow" not in sys.modules
    (tmp_path / "train.zip").unlink()
    entries = sources.resolve("tfds:div2k", 2, str(tmp_path / "tfds"))
    assert [(entry.name, entry.size) for entry in entries] == [(f"000{i}.png", (40, 48)) for i in range(3)]
    assert (entries[2].read().rgb() == photo(40, 48, top=100)).all()


@pytest.mark.parametrize("fault", ["url", "sha256"])
def test_a_failed_download_says_what_to_do(server, monkeypatch, tmp_path, fault):
    wrong = {"url": f"http://127.0.0.1:{free_port()}/a.zip", "sha256": "0" * 64}[fault]
    monkeypatch.setitem(div2k.ARCHIVES, "train", div2k.ARCHIVES["train"]._replace(**{fault: wrong}))
    with pytest.raises(UserError, match=r"data.train=FOLDER.*demo.py"):
        sources.resolve("tfds:div2k", 2, str(tmp_path / "tfds"))


class TwoPhotos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({"image": tfds.features.Image()})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for i in range(2):
            yield i, {"image": files.encode(files.Picture(photo(20 + i, 30)))}


def test_other_data_sets(tmp_path):
    assert {entry.size for entry in sources.resolve("tfds:two_photos", 2, str(tmp_path))} == {
        (20, 30),
        (21, 30),
    }
    with pytest.raises(UserError, match="splits train"):
        sources.resolve("tfds:two_photos:test", 2, str(tmp_path))
    with pytest.raises(UserError, match="could not prepare no_such_set"):
        sources.resolve("tfds:no_such_set", 2, str(tmp_path))
