"""Every built-in multiplier in each operand format, so that a slow one stands out."""

from collections.abc import Iterator
from typing import Any

from results import figure, markdown_table

# Each built-in's options at 8 and at 16 bits.
OPTIONS = {
    "trunc": ("cut=6", "cut=12"),
    "broken_array": ("cut=6,rows=2", "cut=12,rows=4"),
    "perforated": ("rows=2", "rows=4"),
    "mitchell": ("", ""),
    "drum": ("keep=4", "keep=6"),
    "kulkarni": ("", ""),
    "lmul": ("", ""),
}
WIDTHS = (8, 16)
FORMATS = {
    "unsigned": "bits={}",
    "signed": "bits={},signed",
    "signmag": "bits={},signmag",
    "float": "frac={}",
}


def builtin_multipliers() -> Iterator[str]:
    for name, options in OPTIONS.items():
        for format, operands in FORMATS.items():
            if (format == "signed" and name != "trunc") or (name == "lmul" and format != "float"):
                continue
            for width, settings in zip(WIDTHS, options, strict=True):
                text = f"{name}:{operands.format(width)},{settings}".rstrip(",")
                yield text
                if name == "lmul":
                    yield f"{text},carry"


def builtin_table(section: dict[str, Any], unit: float, symbol: str) -> str:
    titles = ["multiplier", "operands", "terms", "solver", f"{symbol} products/s", "estimated"]
    lines = (
        [
            f"`{row['multiplier']}`",
            row["dtype"],
            f"{row['terms'] or ''}",
            row["algorithm"],
            figure(row["products_per_second"] / unit),
            figure(row["products_per_second"] * row["seconds"] / row["estimated_seconds"] / unit),
        ]
        for row in section["rows"]
    )
    return f"{section['device']}, `{section['command']}`:\n\n{markdown_table(titles, lines)}\n"
