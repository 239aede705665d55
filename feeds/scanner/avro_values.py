"""Kernels for Avro's whole numbers."""

import numpy as np

from femtowatch.feeds.scanner.found import step
from femtowatch.feeds.scanner.json_values import MINUS, ZERO, byte

ROOM_BYTES = 64  # after the last payload: for reads that look ahead, and to spell out a number
_BEYOND = 1 << 40  # a place past the end of any text


@step
def long(text: np.ndarray, at: int) -> tuple[int, int]:
    """Seven bits a byte, in zigzag coding. Returns the place after the number, and the number."""
    bits = 0
    for shift in range(0, 63, 7):
        bits |= (byte(text, at) & 0x7F) << shift
        at += 1
        if byte(text, at - 1) < 0x80:
            return at, bits >> 1 ^ -(bits & 1)
    return _BEYOND, 0


@step
def spelled(text: np.ndarray, at: int) -> tuple[int, int]:
    """Writes the digits of the number at `at` in the room at the end of the text. Returns their place and size."""
    _, whole = long(text, at)
    begin = end = len(text) - ROOM_BYTES // 4
    left = abs(whole)
    while left or begin == end:
        begin -= 1
        text[begin] = ZERO + left % 10
        left //= 10
    if whole < 0:
        begin -= 1
        text[begin] = MINUS
    return begin, end - begin
