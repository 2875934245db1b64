"""Going through many rows some at a time, to bound the memory."""


def slices(count: int, size: int) -> list[slice]:
    """They cover so many rows, and each has at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]
