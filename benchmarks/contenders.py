"""What speed.py times: our default step and predictor, and PyTorch's, plain and tuned."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Work:
    task: str  # "train" or "upscale"
    sizes: tuple[int, int, int]  # Scale, blocks, width.
    lr_shape: tuple[int, int, int]  # Batch, height, width.
    gpu: bool

    def pyramid(self) -> list[np.ndarray]:
        (n, height, width), rng = self.lr_shape, np.random.default_rng(0)
        levels = self.sizes[0].bit_length() if self.task == "train" else 1
        return [
            rng.integers(256, size=(n, height << i, width << i, 3), dtype=np.uint8) for i in range(levels)
        ]


@dataclasses.dataclass(frozen=True)
class Contender:
    call: Callable[[], Any]
    wait: Callable[[], Any]  # Until the device has finished.
    peak: Callable[[], int]  # Bytes of GPU memory.
    release: Callable[[], Any] = lambda: None


def ours(work: Work) -> Contender:
    import jax

    from drn_jax import config as config_lib
    from drn_jax import runtime
    from drn_jax.data.batches import Batch
    from drn_jax.inference.predictor import Predictor
    from drn_jax.training import experiment, mesh, plan, start, step
    from drn_jax.weights.file import Weights

    runtime.keep_freed_memory()
    assert runtime.on_cpu() != work.gpu, "JAX and PyTorch must run on the same device."
    config, pyramid = config_lib.defaults(), work.pyramid()
    config.model.scale, config.model.blocks, config.model.width = work.sizes
    if work.task == "train":
        config.batch_size, config.crop = pyramid[-1].shape[:2]
    resolved = experiment.resolve(config, "", resuming=False)
    params = start.fresh(resolved.model, 0, "pytorch")

    def peak() -> int:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]

    if work.task == "upscale":
        predictor = Predictor(Weights(resolved.model, params))
        return Contender(lambda: predictor.upscale(pyramid[0][0]), lambda: None, peak)
    fitted = plan.fitting(plan.options(resolved.config, resolved.model))
    devices, train_step = fitted.mesh, fitted.step
    state = [mesh.replicate(jax.jit(functools.partial(step.new_state, fitted.recipe))(params), devices)]
    batch = Batch(tuple(pyramid), np.ones(config.batch_size, bool))
    batch = jax.device_put(batch, mesh.batch_sharding(devices, len(pyramid)))
    return Contender(
        lambda: state.append(train_step(state.pop(), batch)[0]), lambda: jax.block_until_ready(state), peak
    )


def pytorch(work: Work, tuned: bool) -> Contender:
    if tuned:
        from drn_jax import runtime

        runtime.keep_freed_memory()
    import torch
    import torch_drn

    device, layout = "cuda" if work.gpu else "cpu", torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = tuned
    model = torch_drn.ClosedLoop(*work.sizes).to(device, memory_format=layout)
    network = model if work.task == "train" else model.primal
    network = torch.compile(network) if tuned and work.gpu else network
    precision = functools.partial(torch.autocast, device, torch.bfloat16, enabled=tuned and work.gpu)
    optimizers = [
        torch.optim.Adam(part.parameters(), 1e-4, fused=tuned or None) for part in (model.primal, model.duals)
    ]

    def on_device(images: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(images).to(device).permute(0, 3, 1, 2).float().clone(memory_format=layout)

    pyramid = work.pyramid()
    targets = list(map(on_device, pyramid))

    def train() -> None:
        model.zero_grad()
        with precision():
            loss = network(targets)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        if not tuned:
            loss.item()

    def upscale() -> np.ndarray:
        with torch.inference_mode(), precision():
            return (
                network(on_device(pyramid[0]))[-1]
                .clamp(0, 255)
                .round()
                .byte()
                .permute(0, 2, 3, 1)
                .cpu()
                .numpy()
            )

    wait = torch.cuda.synchronize if work.gpu else lambda: None
    return Contender(
        train if work.task == "train" else upscale,
        wait,
        torch.cuda.max_memory_allocated,
        torch.cuda.empty_cache,
    )
