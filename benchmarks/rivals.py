"""What our default weights are compared with. Each takes and gives uint8 RGB."""

import functools
import os
import pathlib
from collections.abc import Callable

import numpy as np
from PIL import Image

HELP = "Real-ESRGAN general v3 for ncnn, as in upscayl/custom-models: its path without .param or .bin"
RUNTIMES = ("OpenVINO", "ncnn")
_TILE, _BORDER = 500, 10  # Its own program's border. Without tiles, 12 megapixels would not fit in memory.
_HALF_PRECISION = 0x01306B47  # The tag before an array of float16 in an ncnn file.
Enlarge = Callable[[np.ndarray], np.ndarray]


def lanczos(lr: np.ndarray, scale: float) -> np.ndarray:
    size = round(lr.shape[1] * scale), round(len(lr) * scale)
    return np.asarray(Image.fromarray(lr).resize(size, Image.Resampling.LANCZOS))


def _ncnn(stem: str) -> Enlarge:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.num_threads = False, os.process_cpu_count()
    if net.load_param(f"{stem}.param") or net.load_model(f"{stem}.bin"):
        raise SystemExit(f"{stem}.param and {stem}.bin could not be read.")

    def once(lr: np.ndarray) -> np.ndarray:
        planes, run = np.ascontiguousarray(lr.transpose(2, 0, 1), np.float32) / 255, net.create_extractor()
        run.input("data", ncnn.Mat(planes).clone())
        return (np.array(run.extract("output")[1]).clip(0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)

    return once


def _openvino(stem: str) -> Enlarge:
    """From the same files, compiled for each size, in bfloat16 where the processor has it."""
    import openvino
    from openvino import opset13 as ops

    lr, white = ops.parameter([1, -1, -1, 3], np.uint8), ops.constant(255, np.float32)
    first = x = ops.divide(ops.transpose(ops.convert(lr, np.float32), [0, 3, 1, 2]), white)
    with open(f"{stem}.bin", "rb") as data:
        for kind, *words in map(str.split, pathlib.Path(f"{stem}.param").read_text().splitlines()):
            if kind not in ("Convolution", "PReLU"):
                continue
            sizes = {key: int(value) for key, value in (word.split("=") for word in words if "=" in word)}
            if kind == "Convolution":
                dtype = np.float16 if np.fromfile(data, np.uint32, 1) == _HALF_PRECISION else np.float32
                kernel = np.fromfile(data, dtype, sizes["6"]).astype(np.float32).reshape(sizes["0"], -1, 3, 3)
                x = ops.convolution(x, kernel, [1, 1], [1, 1], [1, 1], [1, 1])
            each = np.fromfile(data, np.float32, sizes["0"]).reshape(1, -1, 1, 1)
            x = ops.add(x, each) if kind == "Convolution" else ops.prelu(x, each)
    x = ops.depth_to_space(x + ops.gather(first, np.arange(3).repeat(16), 1), "depth_first", 4)
    x = ops.convert(
        ops.clamp(ops.add(ops.multiply(x, white), ops.constant(0.5, np.float32)), 0, 255), np.uint8
    )
    model, core = openvino.Model([ops.transpose(x, [0, 2, 3, 1])], [lr]), openvino.Core()

    @functools.lru_cache(16)
    def compiled(shape: tuple[int, ...]) -> Callable:
        model.reshape([1, *shape])
        return core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": os.process_cpu_count()})

    return lambda lr: compiled(lr.shape)(np.ascontiguousarray(lr)[None])[0][0]


def real_esrgan(stem: str, scale: int = 4, runtime: str = "ncnn") -> Enlarge:
    """It enlarges four times, and Lanczos takes that to any other scale."""
    once = {"ncnn": _ncnn, "OpenVINO": _openvino}[runtime](stem)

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
