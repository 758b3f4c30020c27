"""The main job from first command to last checkpoint, on one machine and with no network.

    python -m benchmarks.rehearsal FOLDER_OF_2K_PHOTOS [--pictures=100 --steps=40 --config.NAME=VALUE]

`configs/x4.py`, with no source named, fetches a stand-in DIV2K over a connection that drops once,
prepares it in an emulated bucket, and trains DRN-S in bfloat16 on two hosts that have a disk each,
with its workdir in that bucket. Halfway, one host gets SIGTERM, and the run is resumed. It needs the
`test` extra, and for 100 pictures 5 GB of disk.
"""

import argparse
import contextlib
import json
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import numpy as np
import requests

from benchmarks import stand_ins
from drn_jax.imaging import resize
from drn_jax.imaging.io import files

SETTINGS = {
    **{"batch_size": 2, "crop": 32, "log_every": 1},  # So that a CPU can do it.
    **{"compute.dtype": "bfloat16", "data.tfds_dir": "gs://bucket/tfds"},
}
_PATIENCE = 900  # Seconds for the hosts to end.


def _variants(photos: Sequence[np.ndarray], numbers: range) -> Iterator[bytes]:
    """As many different pictures as are wanted, by turning the photos and mixing up their channels."""
    for i in numbers:
        again, photo = divmod(i, len(photos))
        pixels = np.roll(resize.turn(photos[photo], again % 8), (again // 8, again // 24), axis=(2, 1))
        yield files.encode(files.Picture(pixels))


class Pod:
    """Two hosts, each with its own cache, that share a stand-in DIV2K and a bucket."""

    def __init__(self, server: stand_ins.Div2k, bucket: dict[str, str], folder: pathlib.Path) -> None:
        self.server, self.bucket, self.folder = server, bucket, folder
        self.hosts: list[subprocess.Popen] = []

    def start(self, *flags: str) -> None:
        joined = f"--coordinator=127.0.0.1:{stand_ins.free_port()}", "--hosts=2"
        command = self.server.command("--config=configs/x4.py", "--workdir=gs://bucket/x4", *joined, *flags)
        self.hosts = []
        for host in range(2):
            own = {"JAX_PLATFORMS": "cpu", "DRN_JAX_CACHE": str(self.folder / f"disk{host}")}
            with (self.folder / f"host{host}.log").open("w") as log:
                words, environment = [*command, f"--host={host}"], os.environ | self.bucket | own
                self.hosts.append(subprocess.Popen(words, env=environment, stdout=log, stderr=log))

    def finish(self, status: int) -> str:
        """What the first host said. A host that ends in another way ends the rehearsal."""
        deadline = time.monotonic() + _PATIENCE
        while None in (ends := [host.poll() for host in self.hosts]) and set(ends) <= {None, status}:
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        said = [(self.folder / f"host{host}.log").read_text() for host in range(2)]
        if ends != [status] * 2:
            sys.exit(f"The hosts ended with {ends}, not {status}:\n" + "\n\n".join(said))
        return said[0]

    def close(self) -> None:
        for host in self.hosts:
            host.kill()
            host.wait()

    def metrics(self) -> list[dict]:
        """As of the last checkpoint: the joined log, and the pieces of a run that is going on."""
        with requests.Session() as session:
            session.trust_env, address = False, self.bucket["STORAGE_EMULATOR_HOST"]  # No proxy.
            listing = session.get(f"{address}/storage/v1/b/bucket/o", params={"prefix": "x4/metrics."}).json()
            answers = [session.get(f"{address}/bucket/{item['name']}") for item in listing.get("items", [])]
        return [json.loads(line) for answer in answers if answer.ok for line in answer.text.splitlines()]


def rehearse(pod: Pod, half: int, flags: list[str]) -> dict[str, bool]:
    """Trains `half` steps or a few more, stops, and trains as many again. Returns what held."""
    pod.server.faults.append("drop")
    pod.start(*flags)
    while all(host.poll() is None for host in pod.hosts) and len(pod.metrics()) < half:
        time.sleep(0.5)
    pod.hosts[1].send_signal(signal.SIGTERM)
    print(pod.finish(75))
    fetched, stopped = list(pod.server.requests), len(pod.metrics())
    pod.start(*flags, f"--config.steps={stopped + half}")
    print(said := pod.finish(0))

    steps, losses = ([line[name] for line in pod.metrics()] for name in ("step", "loss"))
    early, late = statistics.mean(losses[: half // 2]), statistics.mean(losses[-half // 2 :])
    return {
        f"the dropped download went on from byte {fetched[1][1]:,}": fetched[1][1] > 0,
        "the second start fetched nothing": pod.server.requests == fetched,
        "two hosts trained in bfloat16": "on 2 host(s), in bfloat16" in said,
        f"the run resumed from step {stopped}": f"from step {stopped}." in said,
        "each step is logged once": steps == list(range(1, stopped + half + 1)),
        f"the loss fell from {early:.1f} to {late:.1f}, as means of {half // 2} steps": late < early,
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--pictures", type=int, default=100)
    parser.add_argument("--steps", type=int, default=40)
    flags, overrides = parser.parse_known_args(argv)
    photos = [files.read(path).rgb() for path in files.find(flags.photos)[: flags.pictures]]
    # Validation runs the network on whole pictures, which takes a CPU minutes at 2K.
    small = _variants([photos[0][-128:, -128:]], range(2))
    pngs = {"train": _variants(photos, range(flags.pictures)), "validation": small}
    settings = SETTINGS | {"checkpoint_every": flags.steps // 2}
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(stand_ins.Div2k(folder / "server", pngs))
        pod = stack.enter_context(
            contextlib.closing(Pod(server, stack.enter_context(stand_ins.bucket()), folder))
        )
        held = rehearse(
            pod, flags.steps // 2, [*(f"--config.{k}={v}" for k, v in settings.items()), *overrides]
        )
    print("\n".join(f"{'Yes' if holds else 'NO'}: {claim}." for claim, holds in held.items()))
    return int(not all(held.values()))


if __name__ == "__main__":
    sys.exit(main())
