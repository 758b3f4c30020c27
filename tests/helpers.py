"""Small things that many tests need."""

import os
import pathlib
import socket
import subprocess
import sys

import numpy as np
import skimage.data

ROOT = pathlib.Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
# One small run, so that tests share its compiled step.
TINY = {
    **{"model.scale": 2, "model.blocks": 1, "model.width": 8, "batch_size": 4, "crop": 16},
    **{"log_every": 1, "optimizer.schedule_steps": 20, "optimizer.ema": 0.9, "data.eval": "", "overhead": 1},
}


def flags(settings):
    return [f"--config.{name}={value}" for name, value in settings.items()]


def train_command(workdir, photos, **settings):
    """Two underscores in a name stand for a dot."""
    settings = TINY | {"data.train": photos} | {k.replace("__", "."): v for k, v in settings.items()}
    return ["train", "--config=configs/x4.py", f"--workdir={workdir}", *flags(settings)]


def photo(height=64, width=64, top=60, left=170):
    return skimage.data.astronaut()[top : top + height, left : left + width].copy()


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max()


def relative(a, reference):
    return np.linalg.norm(np.asarray(a, float) - reference) / np.linalg.norm(reference)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def python(*arguments, devices=1, cwd=ROOT):
    """Starts a process with so many virtual CPU devices."""
    environment = os.environ | {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(*processes, status=0):
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), "\n".join(outputs)
    return outputs
