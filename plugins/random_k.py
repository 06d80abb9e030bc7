"""Random-k (Stich, Cordonnier and Jaggi, 2018). The seed says which values were sent, so no index travels."""

import numpy as np
from numpy.typing import NDArray

SHARE = 0.1


def chosen(size: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).choice(size, max(1, round(SHARE * size)), replace=False)


def encode(values: NDArray[np.float32], seed: int) -> bytes:
    return bytes(values.ravel()[chosen(values.size, seed)])


def decode(payload: bytes, shape: tuple[int, ...], seed: int) -> NDArray[np.float32]:
    values = np.zeros(shape, np.float32)
    values.flat[chosen(values.size, seed)] = np.frombuffer(payload, np.float32)
    return values
