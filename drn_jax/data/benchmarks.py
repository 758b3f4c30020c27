"""The benchmark sets by name. Their files are fetched once, from fixed commits, and checked by digest."""

import collections
import logging
import re
from typing import NamedTuple

from etils import epath

from drn_jax.data import benchmark_files, download, entries
from drn_jax.data.download import Archive
from drn_jax.errors import UserError

_log = logging.getLogger(__name__)
_HOST = "https://raw.githubusercontent.com"
_SELFEXSR = f"{_HOST}/jbhuang0604/SelfExSR/8f6dd8c1d20cb7e8792a7177b4f6fd677633f598/data"


class Benchmark(NamedTuple):
    credit: str
    url: str  # Of the folder.
    files: str  # A line for each: its name, size and SHA-256.
    cut_to: int = 1  # This copy's pictures are cut to a multiple of it.

    @property
    def archives(self) -> list[Archive]:
        lines = map(str.split, self.files.strip().splitlines())
        return [Archive(f"{self.url}/{name}", int(size), sha256) for name, size, sha256 in lines]


SETS = {
    "Set5": Benchmark(
        "Bevilacqua et al., 2012",
        f"{_HOST}/JingyunLiang/SwinIR/6545850fbf8df298df73d81f3e8cba638787c8bd/testsets/Set5/HR",
        benchmark_files.SET5,
    ),
    "Set14": Benchmark(
        "Zeyde et al., 2010",
        f"{_HOST}/yifanw90/FSRCNN-TensorFlow/e66845dbe076b4075d027307087be29e6ac29f74/Test/Set14",
        benchmark_files.SET14,
    ),
    "B100": Benchmark("Martin et al., 2001", f"{_SELFEXSR}/BSD100/image_SRF_4", benchmark_files.B100, 4),
    "Urban100": Benchmark(
        "Huang et al., 2015", f"{_SELFEXSR}/Urban100/image_SRF_4", benchmark_files.URBAN100, 4
    ),
}


def pictures(name: str, scale: int) -> list[entries.Entry]:
    """Files that lie anywhere among the downloads serve. The rest go into a folder of the set's name."""
    benchmark, home, at_hand = SETS[name], download.folder() / name, collections.defaultdict(list)
    for path in sorted(download.folder().rglob("*.*")):
        at_hand[path.name].append(path)
    paths = {one: next(filter(one.is_at, at_hand[one.name]), None) for one in benchmark.archives}
    missing = [archive for archive, path in paths.items() if path is None]
    for archive in missing:
        if (path := home / archive.name) in at_hand[archive.name]:
            raise UserError(
                f"{path} is damaged, or is not the file at {archive.url}. Remove it, or replace it."
            )
    if missing:
        size = sum(archive.size for archive in missing) / 1e6
        _log.info(
            "Fetching %s (%s; for research only), %.0f MB, into %s.", name, benchmark.credit, size, home
        )
    for done, archive in enumerate(missing, 1):
        left = len(missing) - done
        more = f" {name} lacks {left} more file(s) from that folder, up to {missing[-1].name}." * bool(left)
        download.once(archive, home / archive.name, more=more)
    if scale % benchmark.cut_to and benchmark.cut_to % scale:
        _log.info(
            "This copy of %s is cut to a multiple of %d, so at ×%d it lacks a few rows and columns that "
            "papers score.",
            *(name, benchmark.cut_to, scale),
        )
    return [
        entries.from_file(epath.Path(path or home / one.name), re.sub(r"_SRF_\d_HR", "", one.name))
        for one, path in paths.items()
    ]
