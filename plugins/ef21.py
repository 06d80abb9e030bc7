"""EF21 (Richtárik, Sokolov and Fatkhullin, 2021), with the largest entries as its compressor.

Each worker keeps an estimate of its gradient, and sends the largest corrections to that estimate. The sum of
all estimates takes the place of the gradient. Train with --gc-feedback 0, and set --gc-option ratio=0.05.

The gradients of small batches change faster than the estimates can follow. With --gc-option momentum=0.9 and
--mom 0, each worker estimates its momentum instead. That is EF21-SGDM (Fatkhullin, Tyurin and Richtárik,
2023), in the form of --mom: velocity = momentum * velocity + gradient.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]


class Codec:
    feedback = 0

    def __init__(self, name: str, shape: tuple[int, ...], options: dict[str, str]) -> None:
        self.own: Floats = np.zeros(shape, np.float32)
        self.total: Floats = np.zeros(shape, np.float32)
        self.velocity: Floats = np.zeros(shape, np.float32)
        self.momentum = float(options.get("momentum", "0"))
        self.count = max(1, round(float(options.get("ratio", "0.05")) * self.own.size))

    def encode(self, values: Floats, context: Any) -> bytes:
        self.velocity = np.float32(self.momentum) * self.velocity + values
        missing = (self.velocity - self.own).ravel()
        places = np.argsort(-np.abs(missing), kind="stable")[: self.count].astype(np.uint32)
        self.own.flat[places] += missing[places]
        return bytes(places) + bytes(missing[places])

    def decode(self, payload: bytes, context: Any) -> Floats:
        places, corrections = np.frombuffer(payload, np.uint32).reshape(2, -1)
        values = np.zeros_like(self.own)
        values.flat[places] = corrections.view(np.float32)
        return values

    def combine(self, decoded: list[Floats], context: Any) -> Floats:
        for correction in decoded:
            self.total += correction
        return self.total
