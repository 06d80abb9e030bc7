"""DeMo (Peng, Quesnelle and Kingma, 2024): send the strongest frequencies of each worker's momentum.

The update is the sign of what all workers sent. Train with --gc-feedback 0 --mom 0 and a rate such as 0.03,
and set --gc-option top=32 and --gc-option decay=0.999.
"""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]


@cache
def cosines(side: int) -> Floats:
    """The orthonormal matrix of the cosine transform, with a row for each frequency."""
    waves = np.cos(np.pi * np.outer(np.arange(side), np.arange(side) + 0.5) / side)
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True), np.float32)


class Codec:
    feedback = 0

    def __init__(self, name: str, shape: tuple[int, ...], options: dict[str, str]) -> None:
        self.momentum: Floats = np.zeros(shape, np.float32)
        self.decay = float(options.get("decay", "0.999"))
        sides = (shape[0], self.momentum.size // shape[0])
        # A tile's side is the largest divisor, up to 64, of that side of the matrix.
        self.height, self.width = (max(d for d in range(1, 65) if side % d == 0) for side in sides)
        self.grid = (sides[0] // self.height, self.height, sides[1] // self.width, self.width)
        self.top = min(int(options.get("top", "32")), self.height * self.width)

    def encode(self, values: Floats, context: Any) -> bytes:
        self.momentum = np.float32(self.decay) * self.momentum + np.float32(context.rate) * values
        tiles = self.momentum.reshape(self.grid).swapaxes(1, 2)
        spectra = (cosines(self.height) @ tiles @ cosines(self.width).T).reshape(-1, self.height * self.width)
        places = np.argsort(-np.abs(spectra), axis=1, kind="stable")[:, : self.top]
        payload = bytes(np.take_along_axis(spectra, places, 1)) + bytes(places.astype(np.uint16))
        self.momentum -= self.decode(payload, context)
        return payload

    def decode(self, payload: bytes, context: Any) -> Floats:
        strengths = np.frombuffer(payload, np.float32, count=len(payload) // 6).reshape(-1, self.top)
        places = np.frombuffer(payload, np.uint16, offset=strengths.nbytes).reshape(-1, self.top)
        spectra = np.zeros((len(places), self.height * self.width), np.float32)
        np.put_along_axis(spectra, places, strengths, 1)
        tiles = spectra.reshape(self.grid[0], self.grid[2], self.height, self.width)
        values: Floats = (cosines(self.height).T @ tiles @ cosines(self.width)).swapaxes(1, 2)
        return values.reshape(self.momentum.shape)

    def combine(self, decoded: list[Floats], context: Any) -> Floats:
        return np.asarray(np.sign(sum(decoded)) * context.divisor, np.float32)
