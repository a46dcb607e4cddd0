"""Two encoder-decoder networks, which give a score for each class at each pixel."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import nn

CLASSES = 2


def _convs(*channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(channels):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Four levels from 64 channels, with transposed convolutions and concatenated skips."""

    def __init__(self) -> None:
        super().__init__()
        widths = (64, 128, 256, 512)
        self.down = nn.ModuleList(_convs(a, b, b) for a, b in pairwise((3, *widths)))
        self.bottom = _convs(512, 1024, 1024)
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in reversed(widths))
        self.merge = nn.ModuleList(_convs(2 * n, n, n) for n in reversed(widths))
        self.head = nn.Conv2d(64, CLASSES, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class SegNetLite(nn.Sequential):
    """Four levels from 32 channels, with bilinear upsampling and no skips."""

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for a, b in pairwise((3, 32, 64, 128, 256)):
            layers += [_convs(a, b, b), nn.MaxPool2d(2)]
        for a, b in pairwise((256, 128, 64, 32, 32)):
            layers += [nn.Upsample(scale_factor=2, mode="bilinear"), _convs(a, a, b)]
        super().__init__(*layers, nn.Conv2d(32, CLASSES, 1))
