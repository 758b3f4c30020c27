"""The time that upscaling takes: beside Real-ESRGAN, by shape, and over many sizes.

    pip install --no-deps openvino ncnn
    python benchmarks/upscaling.py PHOTO --real_esrgan=MODELS/RealESRGAN_General_x4_v3

Times are from pixels to pixels, without files. Nothing compiled is kept from an earlier run.
"""

import argparse
import functools
import resource
import statistics
import timeit
from collections.abc import Callable

import jax
import numpy as np
import rivals

import drn_jax
from drn_jax import runtime
from drn_jax.imaging.io import files

SHAPES = ((512, 512), (360, 640), (363, 641), (530, 270), (60, 1500), (1500, 60), (720, 1280), (1080, 1920))


def _half_sky(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    """The hard case for tiles, whose channel attention must share one mean."""
    missing = [(0, max(0, n - m)) for n, m in zip((height, width, 3), photo.shape, strict=True)]
    picture = np.pad(photo[:height, :width], missing, "symmetric")
    picture[: height // 2] = np.linspace((90, 140, 230), (190, 210, 245), height // 2)[:, None]
    return picture


def _seconds(enlarge: Callable, lr: np.ndarray) -> float:
    return timeit.timeit(functools.partial(enlarge, lr), number=1)


def small(photo: np.ndarray, weights: str, rival: Callable) -> None:
    lr, ours = _half_sky(photo, 360, 640), drn_jax.load(weights).upscale
    first, *turns = ([_seconds(enlarge, lr) for enlarge in (ours, rival)] for _ in range(6))
    warm = np.median(turns, axis=0)
    print("640×360: {:.2f} s, and Real-ESRGAN {:.2f} s; first calls {:.2f} and {:.2f}".format(*warm, *first))


def large(photo: np.ndarray, weights: str, rival: Callable) -> None:
    lr = _half_sky(photo, 3000, 4000)
    ours, peak = (
        _seconds(drn_jax.load(weights).upscale, lr),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    theirs = _seconds(rival, lr)
    print(f"4000×3000: {ours:.1f} s with compiling, in {peak / 2**20:.1f} GiB; Real-ESRGAN {theirs:.1f} s")


def shapes(photo: np.ndarray, weights: str, _: Callable) -> None:
    """Each as the only picture of a command, but without compiling."""
    runs = [(drn_jax.load(weights).upscale, _half_sky(photo, *shape)) for shape in SHAPES]
    _, *turns = ([_seconds(enlarge, lr) / lr.size for enlarge, lr in runs] for _ in range(4))
    for (height, width), *costs in zip(SHAPES, *turns, strict=True):
        ratio = statistics.median(cost / turn[0] for cost, turn in zip(costs, turns, strict=True))
        print(f"{width}×{height}: {ratio:.2f} times 512×512's cost a pixel")


def sizes(photo: np.ndarray, weights: str, rival: Callable) -> None:
    compiling, ours, totals = [], drn_jax.load(weights).upscale, np.zeros(2)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * event.startswith("/jax/core/compile/"))
    )
    for shape in np.random.default_rng(0).integers(100, 500, (200, 2)):
        lr = _half_sky(photo, *shape)
        totals += [_seconds(enlarge, lr) for enlarge in (ours, rival)]
    print(
        "200 sizes: {:.0f} s, and Real-ESRGAN {:.0f} s; {:.0f} s of ours compile".format(
            *totals, sum(compiling)
        )
    )


def main() -> None:
    parts = {part.__name__: part for part in (small, large, shapes, sizes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("--weights", default="x4-real")
    parser.add_argument("--real_esrgan", required=True, help=rivals.HELP)
    parser.add_argument("--runtime", choices=rivals.RUNTIMES, default=rivals.RUNTIMES[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    photo, rival = files.read(flags.photo).rgb(), rivals.real_esrgan(flags.real_esrgan, runtime=flags.runtime)
    drn_jax.load(flags.weights).upscale(photo[:8, :8])  # So that the CPU kernel is built and loaded.
    for name in flags.only:
        jax.clear_caches()
        parts[name](photo, flags.weights, rival)


if __name__ == "__main__":
    main()
