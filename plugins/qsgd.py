"""QSGD (Alistarh and others, 2017) at four bits a value, with each block scaled by its largest magnitude."""

import numpy as np
from numpy.typing import NDArray

BLOCK = 128
LEVELS = 7


def encode(values: NDArray[np.float32], seed: int) -> bytes:
    blocks = np.pad(values.ravel(), (0, -values.size % BLOCK)).reshape(-1, BLOCK)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(LEVELS)
    steps = blocks / np.where(scales > 0, scales, 1) + np.random.default_rng(seed).random(blocks.shape)
    codes = (np.floor(steps).clip(-LEVELS, LEVELS) + LEVELS).astype(np.uint8).ravel()
    return bytes(scales) + bytes((codes[0::2] << 4 | codes[1::2])[: (values.size + 1) // 2])


def decode(payload: bytes, shape: tuple[int, ...], seed: int) -> NDArray[np.float32]:
    size = int(np.prod(shape))
    scales = np.frombuffer(payload, np.float32, count=-(-size // BLOCK))
    pairs = np.frombuffer(payload, np.uint8, offset=scales.nbytes)
    codes = np.stack([pairs >> 4, pairs & 15], axis=1).ravel()[:size].astype(np.float32)
    return ((codes - LEVELS) * scales.repeat(BLOCK)[:size]).reshape(shape)
