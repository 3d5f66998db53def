"""Ways and shots as users give them: a number, a range such as `2-20`, or `all`."""

import re

ALL = "all"
Size = int | str


def parsed(value: object, least: int) -> Size:
    text = str(value).strip().lower()
    if text == ALL:
        return ALL
    if not (match := re.fullmatch(r"([0-9]{1,9})(?:\.0)?(?: ?[-–] ?([0-9]{1,9}))?", text)):
        raise ValueError(
            f"it must be a number from {least}, a range such as {max(1, least)}-20, or all"
        )
    low, high = int(match[1]), int(match[2] or match[1])
    if low > high:
        raise ValueError("a range goes from low to high")
    if low < (least if low == high else max(1, least)):
        raise ValueError(f"it should be greater than or equal to {max(1, least)}")
    return low if low == high else f"{low}-{high}"


def bounds(size: Size) -> tuple[int, int]:
    low, _, high = str(size).partition("-")
    return int(low), int(high or low)


def in_order(size: Size) -> tuple[int, tuple[int, int]]:
    """A key that sorts numbers, then ranges, then `all`."""
    return (2, (0, 0)) if size == ALL else (isinstance(size, str), bounds(size))
