"""What our default weights are compared with. Each takes and gives uint8 RGB."""

import os
from collections.abc import Callable

import numpy as np
from PIL import Image

PEER_HELP = "Real-ESRGAN general v3 for ncnn, as in upscayl/custom-models: its path without .param or .bin"
_TILE, _BORDER = 500, 10  # Its own program's border. Without tiles, 12 megapixels would not fit in memory.


def lanczos(lr: np.ndarray, scale: float) -> np.ndarray:
    size = round(lr.shape[1] * scale), round(len(lr) * scale)
    return np.asarray(Image.fromarray(lr).resize(size, Image.Resampling.LANCZOS))


def peer(stem: str, scale: int = 4) -> Callable[[np.ndarray], np.ndarray]:
    """It enlarges four times, and Lanczos takes that to any other scale."""
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.num_threads = False, len(os.sched_getaffinity(0))
    if net.load_param(f"{stem}.param") or net.load_model(f"{stem}.bin"):
        raise SystemExit(f"{stem}.param and {stem}.bin could not be read.")

    def once(lr: np.ndarray) -> np.ndarray:
        planes, run = np.ascontiguousarray(lr.transpose(2, 0, 1), np.float32) / 255, net.create_extractor()
        run.input("data", ncnn.Mat(planes).clone())
        return (np.array(run.extract("output")[1]).clip(0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)

    def enlarge(lr: np.ndarray) -> np.ndarray:
        sr, side = (
            np.empty((4 * len(lr), 4 * lr.shape[1], 3), np.uint8),
            _TILE if lr.size > 3e6 else max(lr.shape),
        )
        for top in range(0, len(lr), side):
            for left in range(0, lr.shape[1], side):
                y, x = min(top, _BORDER), min(left, _BORDER)
                tile = once(lr[top - y : top + side + _BORDER, left - x : left + side + _BORDER])
                sr[4 * top : 4 * (top + side), 4 * left : 4 * (left + side)] = tile[4 * y :, 4 * x :][
                    : 4 * side, : 4 * side
                ]
        return sr if scale == 4 else lanczos(sr, scale / 4)

    return enlarge
