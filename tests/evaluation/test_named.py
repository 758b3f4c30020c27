"""The paper's table by name, against a stand-in server."""

import functools
import hashlib
import http.server
import json
import pickle
import shutil
import sys
import threading

import jax
import numpy as np
import pytest
from helpers import FIXTURES, free_port, photo

from drn_jax.data import benchmarks, download, sources
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.models.model import Model
from drn_jax.weights import lookup, pytorch, released

VECTORS = FIXTURES / "vectors"


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def copyfile(self, source, outputfile):
        self.server.asked.append(self.path)
        outputfile.write(source.read(1000 if self.server.drops and self.server.drops.pop() else -1))


def _point(monkeypatch, url, served):
    monkeypatch.setattr(released, "_HOME", url)
    for name in benchmarks.SETS:
        paths = sorted((served / name).glob("*"))
        lines = (f"{p.name} {p.stat().st_size} {hashlib.sha256(p.read_bytes()).hexdigest()}" for p in paths)
        monkeypatch.setitem(
            benchmarks.SETS, name, benchmarks.Benchmark("", f"{url}/{name}", "\n".join(lines))
        )


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves two small sets whose files have the same names, and a small network as DRN-S ×4."""
    served = tmp_path / "served"
    for name, top in (("B100", 0), ("Urban100", 200)):
        for i in (1, 2):
            files.write(served / f"{name}/img_00{i}_SRF_4_HR.png", photo(top=top + 70 * i))
    shutil.copy(VECTORS / "x4_b2_f4/primal.pt", served / "DRNS4x.pt")
    monkeypatch.setattr(released, "_model", lambda name: Model.of(4, blocks=2, width=4))
    monkeypatch.setattr(download, "folder", lambda: tmp_path / "downloads")
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.chdir(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=served)) as running:
        running.asked, running.drops, running.folder = [], [], served
        _point(monkeypatch, f"http://127.0.0.1:{running.server_port}", served)
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_the_table_is_fetched_once_and_needs_no_torch(cli, server, tmp_path):
    def scores(*words):
        cli("eval", *words, "--output=out")
        return {k: v["psnr"] for k, v in json.loads((tmp_path / "out/scores.json").read_text()).items()}

    wanted = scores("served/B100", "served/Urban100", f"--weights={VECTORS / 'x4_b2_f4/weights.safetensors'}")
    for _ in range(2):
        assert scores("B100", "Urban100", "--weights=drn-s-x4") == wanted
    assert len(server.asked) == 5 and not list(tmp_path.rglob("*.part"))


def test_the_duals_come_along_and_a_dropped_connection_is_tried_again(server):
    shutil.copy(VECTORS / "x4_b2_f4/dual.pt", server.folder / "DRNS4x_dual_model.pt")
    server.drops.append(True)
    ours, wanted = lookup.load("drn-s-x4"), lookup.load(VECTORS / "x4_b2_f4/weights.safetensors")
    assert ours.digest() == wanted.digest() and len(server.asked) == 3


def test_offline_the_message_says_where_files_go_and_those_there_serve(server, tmp_path, monkeypatch):
    _point(monkeypatch, url := f"http://127.0.0.1:{free_port()}", server.folder)
    with pytest.raises(UserError, match=f"{url}/DRNS4x.pt .*put it in {tmp_path}/downloads,"):
        lookup.load("drn-s-x4")
    with pytest.raises(UserError, match=f"{url}/B100/img_001_SRF_4_HR.png .*{tmp_path}/downloads/B100,"):
        sources.resolve("B100", 4)
    for path in (server.folder / "DRNS4x.pt", *(server.folder / "B100").iterdir()):
        shutil.copy(path, tmp_path / "downloads")
    assert lookup.load("drn-s-x4").model.scale == 4
    assert [entry.name for entry in sources.resolve("B100", 4)] == ["img_001.png", "img_002.png"]


def test_other_files_are_neither_kept_nor_used(server, tmp_path):
    shutil.copy(other := VECTORS / "x2_b2_f8/primal.pt", server.folder / "DRNS4x.pt")
    files.write(picture := server.folder / "B100/img_001_SRF_4_HR.png", photo(top=1))
    for fetch in (lambda: lookup.load("drn-s-x4"), lambda: sources.resolve("B100", 4)):
        with pytest.raises(UserError, match="not the expected file"):
            fetch()
    assert not list((tmp_path / "downloads").rglob("*.p*"))
    shutil.copy(other, tmp_path / "downloads/DRNS4x.pt")
    shutil.copy(picture, tmp_path / "downloads/B100")
    with pytest.raises(UserError, match="holds DRN ×2.*remove that file"):
        lookup.load("drn-s-x4")
    with pytest.raises(UserError, match="is damaged"):
        sources.resolve("B100", 4)


def test_a_folder_of_the_same_name_wins(server, tmp_path):
    files.write(tmp_path / "B100/mine.png", photo())
    shutil.copytree(VECTORS / "x2_b2_f8", tmp_path / "drn-s-x4")
    assert [entry.name for entry in sources.resolve("B100", 4)] == ["mine.png"]
    assert lookup.load("drn-s-x4").model.scale == 2 and not server.asked


def test_the_names_are_of_the_papers_networks_and_sets():
    sizes = {name: jax.tree.leaves(released._model(name).shapes["primal"]) for name in released.NETWORKS}
    assert {name: sum(x.size for x in leaves) for name, leaves in sizes.items()} == {
        **{"drn-s-x4": 4_804_065, "drn-l-x4": 9_825_893, "drn-s-x8": 5_403_000, "drn-l-x8": 10_004_018}
    }
    assert [len(one.archives) for one in benchmarks.SETS.values()] == [5, 14, 100, 100]


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_as_pytorch_wrote_them(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    base = torch.arange(24.0).reshape(2, 3, 4)
    state = torch.nn.BatchNorm2d(2).state_dict(keep_vars=True)
    state |= {"base": base, "view": base[1].T[1:], "half": base.half(), "brain": base.bfloat16()}
    torch.save([state], path := tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    (found,) = pytorch.read(path)
    assert list(found) == list(state)
    assert all(np.array_equal(found[key].astype(float), x.detach().double()) for key, x in state.items())
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match="damaged"):
            pytorch.read(path)


def test_a_pickle_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "a.pt").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(UserError, match="would run code"):
        pytorch.read(tmp_path / "a.pt")
    assert not (tmp_path / "touched").exists()
