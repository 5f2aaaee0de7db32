"""Rounding sizes up, so that arrays of similar length share one compiled program."""

from typing import Any

from fqi_jax._checks import namespace

LEAST_STRIDE = 256
"""So few rows take far less time than a compilation does."""


def padded_size(count: int) -> int:
    """The next of eight sizes per doubling, which is under an eighth more, or under 256 more.

    >>> [padded_size(count) for count in (3, 600, 961, 8192, 8193)]
    [256, 768, 1024, 8192, 9216]
    """
    stride = max(LEAST_STRIDE, 2 ** int(count).bit_length() // 16)
    return -(-count // stride) * stride


def pad_rows(array: Any, mode: str = "edge", least: int = 0) -> Any:
    """`array` [N, ...] with `padded_size(N)` rows, or `least`: copies of the last, or as `mode` of
    `np.pad`."""
    spare = max(padded_size(len(array)), least) - len(array)
    return namespace(array).pad(array, [(0, spare)] + [(0, 0)] * (array.ndim - 1), mode)
