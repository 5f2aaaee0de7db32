"""Rounding sizes up, so that arrays of similar length share one compiled program."""

from typing import Any

from fqi_jax._checks import namespace

SMALLEST = 64


def padded_size(count: int) -> int:
    """The next of eight sizes per doubling, which is under an eighth more.

    >>> [padded_size(count) for count in (3, 64, 961, 1024, 1025)]
    [64, 64, 1024, 1024, 1152]
    """
    stride = 2 ** max(0, int(count).bit_length() - 4)
    return max(SMALLEST, -(-count // stride) * stride)


def pad_rows(array: Any, mode: str = "edge") -> Any:
    """`array` [N, ...] with `padded_size(N)` rows: copies of the last, or as `mode` of `np.pad`."""
    spare = padded_size(len(array)) - len(array)
    return namespace(array).pad(array, [(0, spare)] + [(0, 0)] * (array.ndim - 1), mode)
