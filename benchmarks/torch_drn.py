"""DRN in PyTorch, for speed.py to time. It loads official files, and the tests hold it to the reference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=bias)


class Gate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 16
        self.conv_du = nn.Sequential(_conv(channels, hidden, 1), nn.ReLU(True), _conv(hidden, channels, 1))

    def forward(self, r: Tensor) -> Tensor:
        return r * self.conv_du(r.mean((2, 3), keepdim=True)).sigmoid()


class Block(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(c, c), nn.ReLU(True), _conv(c, c), Gate(c))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(x)


class Halve(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        strided = nn.Sequential(_conv(inputs, hidden, stride=2, bias=False), nn.LeakyReLU(0.2, True))
        self.dual_module = nn.Sequential(strided, _conv(hidden, outputs, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return self.dual_module(x)


class Primal(nn.Module):
    def __init__(self, scale: int, blocks: int, width: int) -> None:
        super().__init__()
        self.scale = scale
        skips = [width << i for i in range(scale.bit_length() - 1)]
        widths = [2 * skips[-1]] + [2 * skip for skip in reversed(skips)]
        self.sub_mean, self.add_mean, self.head = _conv(3, 3, 1), _conv(3, 3, 1), _conv(3, width)
        self.down = nn.ModuleList(Halve(c, c, 2 * c) for c in skips)
        self.tail = nn.ModuleList(_conv(c, 3) for c in widths)
        self.up_blocks = nn.ModuleList(
            nn.Sequential(
                *(Block(c) for _ in range(blocks)),
                nn.Sequential(_conv(c, 4 * c), nn.PixelShuffle(2)),
                _conv(c, skip, 1),
            )
            for c, skip in zip(widths, reversed(skips), strict=False)
        )

    def forward(self, lr: Tensor) -> list[Tensor]:
        x = self.head(self.sub_mean(F.interpolate(lr, scale_factor=self.scale, mode="bicubic")))
        skips = []
        for halve in self.down:
            skips.append(x)
            x = halve(x)
        pyramid = [self.add_mean(self.tail[0](x))]
        for stage, tail in zip(self.up_blocks, self.tail[1:], strict=True):
            x = torch.cat([stage(x), skips.pop()], 1)
            pyramid.append(self.add_mean(tail(x)))
        return pyramid


class ClosedLoop(nn.Module):
    """From the targets' pyramid to Eq. 1."""

    def __init__(self, scale: int, blocks: int, width: int) -> None:
        super().__init__()
        self.primal = Primal(scale, blocks, width)
        self.duals = nn.ModuleList(Halve(3, width, 3) for _ in self.primal.down)

    def forward(self, targets: list[Tensor]) -> Tensor:
        sr = self.primal(targets[0])
        shrunk = [dual(image) for dual, image in zip(self.duals, sr[1:], strict=True)]
        primal = sum(map(F.l1_loss, sr, targets, strict=True))
        return primal + 0.1 * sum(map(F.l1_loss, shrunk, targets[:-1], strict=True))
