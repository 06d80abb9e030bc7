"""SparseLoCo (Sarfi, Thérien, Lidin and Belilovsky, 2025): the largest entries of each tile, at two bits.

Its error buffer is trainctl's residual, and stands in for outer momentum. Train with
--sync-every 15 --outer-momentum 0 --gc-feedback 0.95, and set --gc-option ratio=0.03.
An entry takes 16 bits here: 12 for its place in the tile, and two for its value.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
SIDE = 64


class Codec:
    def __init__(self, name: str, shape: tuple[int, ...], options: dict[str, str]) -> None:
        self.shape = shape
        self.ratio = float(options.get("ratio", "0.03"))

    def tiles(self, values: Floats) -> list[Floats]:
        """Views of 64 x 64 entries of a matrix with a row for each output, or of 4,096 of a vector."""
        matrix = values.reshape(len(values) if values.ndim > 1 else 1, -1)
        width = SIDE if values.ndim > 1 else SIDE * SIDE
        rows, columns = range(0, len(matrix), SIDE), range(0, matrix.shape[1], width)
        return [matrix[row : row + SIDE, column : column + width] for row in rows for column in columns]

    def count(self, tile: Floats) -> int:
        return max(1, round(self.ratio * tile.size))

    def encode(self, values: Floats, context: Any) -> bytes:
        tiles = self.tiles(values)
        places = [np.argsort(-np.abs(tile), axis=None, kind="stable")[: self.count(tile)] for tile in tiles]
        sent = np.concatenate([tile.flat[own] for tile, own in zip(tiles, places, strict=True)])
        # The bits are a sign and whether the size is above the mean. A size is sent as its group's mean.
        is_large = np.abs(sent) > np.abs(sent).mean()
        sizes = [np.abs(sent[group]).sum() / max(1, group.sum()) for group in (~is_large, is_large)]
        entries = np.concatenate(places) * 4 + is_large * 2 + (sent > 0)
        return bytes(np.array(sizes, np.float32)) + bytes(entries.astype(np.uint16))

    def decode(self, payload: bytes, context: Any) -> Floats:
        sizes = np.frombuffer(payload, np.float32, count=2)
        entries = np.frombuffer(payload, np.uint16, offset=sizes.nbytes)
        values = np.zeros(self.shape, np.float32)
        for tile in self.tiles(values):
            own, entries = np.split(entries, [self.count(tile)])
            tile.flat[own // 4] = sizes[own // 2 % 2] * np.where(own % 2, 1, -1)
        return values
