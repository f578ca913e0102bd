"""The tables and the chart of peers.py. Every ratio is the peer's time over anymul's."""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from results import Row, Sections, figure, markdown_table

THREE_BY_THREE = ("wide", "r56", "r28", "r14", "r7", "v56")


@dataclass(frozen=True)
class Headline:
    title: str
    section: str
    target: float | None
    works: tuple[str, ...] = ()  # all of the section's, if empty
    kind: str | None = None

    def rows(self, sections: Sections) -> list[Row]:
        rows = sections.get(self.section, {}).get("rows", [])
        wanted = [row for row in rows if not self.works or row["work"] in self.works]
        return [row for row in wanted if self.kind in (None, row["kind"])]


HEADLINES = [
    Headline("fp64 convolution, six 3x3 layers", "fp64", 2.5, THREE_BY_THREE),
    Headline("fp32 convolution, six 3x3 layers (TF32 off)", "fp32", 1.7, THREE_BY_THREE),
    Headline("TF32 convolution, nine layers", "tf32", 0.85),
    Headline("fp16 convolution, nine layers", "fp16", 0.85),
    Headline("fp32 Winograd, wide (TF32 off)", "winograd", 1.5, ("wide",)),
    Headline("fp32 Winograd, v56 (TF32 off)", "winograd", 1.5, ("v56",)),
    Headline("fp16 GEMM 4096³", "gemm", 0.95, ("4096x4096x4096",), "fp16"),
    Headline("fp16 GEMM 8192³", "gemm", 0.95, ("8192x8192x8192",), "fp16"),
    Headline("fp16 GEMM 4736x112x112, fp32 out", "gemm", 1.0, ("4736x112x112, fp32 out",)),
    Headline("… with column-major w", "gemm", 1.0, ("4736x112x112, fp32 out, column-major w",)),
    Headline("fp16 GEMM 473600x112x112, fp32 out", "gemm", 1.1, ("473600x112x112, fp32 out",)),
    Headline("2x + 3y on 2^28 floats", "project", 0.97, ("2x + 3y",)),
    Headline("its sigmoid", "project", 0.97, ("sigmoid(2x + 3y)",)),
    Headline("convolution, the listed shapes", "shapes", None),
    Headline("CPU fp32 convolution, r56 to r7", "cpu-fp32", 0.8),
    Headline("CPU Winograd, r56 to r14", "cpu-winograd", 1.2),
]


def speedup(rows: list[Row], key: str = "seconds") -> float:
    return geometric_mean([row["peer_seconds"] / row[key] for row in rows])


def summary(sections: Sections) -> str:
    lines = []
    for headline in HEADLINES:
        if rows := headline.rows(sections):
            prepared = "prepared_seconds" in rows[0]
            lines.append(
                [
                    headline.title,
                    f"{speedup(rows):.2f}x",
                    f"{speedup(rows, 'prepared_seconds'):.2f}x" if prepared else "",
                    f"{headline.target}x" if headline.target else "",
                ]
            )
    return markdown_table(["work", "speed against the peer", "weights prepared", "target"], lines)


def details(rows: list[Row]) -> str:
    columns = {
        "work": lambda row: row["work"],
        "type": lambda row: row["kind"],
        "anymul ms": lambda row: figure(1e3 * row["seconds"]),
        "peer ms": lambda row: figure(1e3 * row["peer_seconds"]),
        "speed": lambda row: f"{speedup([row]):.2f}x" + ("" if row["agrees"] else " DISAGREES"),
    }
    if "peer_tf32_seconds" in rows[0]:
        columns["speed if the peer has TF32, its default"] = lambda row: (
            f"{row['peer_tf32_seconds'] / row['seconds']:.2f}x"
        )
    if "error" in rows[0]:
        columns["weights prepared"] = lambda row: f"{speedup([row], 'prepared_seconds'):.2f}x"
        columns["error"] = lambda row: f"{row['error']:.1e}"
        columns["peer's error"] = lambda row: f"{row['peer_error']:.1e}"
    if "algorithm" in rows[0]:
        columns["solver"] = lambda row: row["algorithm"]
        columns["workspace MB"] = lambda row: f"{row['workspace_bytes'] / 2**20:.0f}"
    return markdown_table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))


def shapes_details(rows: list[Row]) -> str:
    untuned = geometric_mean([row["seconds"] / row["tuned_seconds"] for row in rows])
    return (
        f"{sum(row['agrees'] for row in rows)} of {len(rows)} shapes agree with the peer. "
        f"The geometric mean of their speed is {speedup(rows):.2f}x, and "
        f"{speedup(rows, 'tuned_seconds'):.2f}x after tuning: untuned plans take {untuned:.2f} "
        "times as long as tuned ones. The five slowest (x * w /stride +padding):\n\n"
    ) + details(sorted(rows, key=lambda row: speedup([row]))[:5])


def markdown(sections: Sections) -> str:
    parts = [summary(sections)]
    for name, section in sections.items():
        body = (shapes_details if name == "shapes" else details)(section["rows"])
        parts.append(f"### {name}\n\n{section['setup']}.\n\n{body}")
    return "\n".join(parts)


def draw_chart(sections: Sections, path: Path) -> None:
    from matplotlib.figure import Figure

    speeds = {line.title: speedup(rows) for line in HEADLINES if (rows := line.rows(sections))}
    chart = Figure(figsize=(7.5, 1.2 + 0.3 * len(speeds)), layout="constrained")
    axes = chart.subplots()
    bars = axes.barh(list(speeds), list(speeds.values()))
    axes.bar_label(bars, fmt="{:.2f}x", label_type="center", color="white")
    axes.axvline(1, color="0.3", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.set_xlabel("speed against autotuned cuDNN, cuBLAS or oneDNN, through PyTorch")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=150)
