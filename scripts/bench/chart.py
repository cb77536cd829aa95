"""Draw the table under "## Against the peers" in docs/performance.md as docs/speed.svg.

The columns are Work | minigpt | Peer | Ratio. A Peer cell is a name and then a figure, as in "PyTorch 48.7 ms" or
"llama.cpp, 60 tokens/s", and Ratio is a plain number. Usage: python scripts/bench/chart.py [PAGE [SVG]]
"""

import argparse
import itertools
import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
HEADING = "## Against the peers"
COLUMNS = ["Work", "minigpt", "Peer", "Ratio"]

# In pixels. CHARACTER is a generous mean width, since the reader's font is unknown.
MARGIN, TOP, ROW, BAR, LONGEST_BAR, CHARACTER = 20, 56, 42, 22, 440, 7.6

# The chart brings its own ground, so it also reads where the page's theme is not the system's.
STYLE = """
svg { --ground: #fff; --edge: #d1d9e0; --ink: #1f2328; --faint: #59636e; --bar: #54aeff; --behind: #afb8c1; }
@media (prefers-color-scheme: dark) {
  svg { --ground: #0d1117; --edge: #3d444d; --ink: #f0f6fc; --faint: #9198a1; --bar: #1f6feb; --behind: #59636e; }
}
text { font: 14px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: var(--ink, #1f2328); }
.strong { font-weight: 600; }
.faint { font-size: 12px; fill: var(--faint, #59636e); }
.ground { fill: var(--ground, #fff); stroke: var(--edge, #d1d9e0); }
.bar { fill: var(--bar, #54aeff); }
.behind { fill: var(--behind, #afb8c1); }
line { stroke: var(--ink, #1f2328); stroke-dasharray: 4 3; }
"""


@dataclass
class Row:
    work: str
    peer: str
    ratio: float


def cells(line: str) -> list[str]:
    plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", line).replace("`", "").replace("**", "")
    return [cell.strip() for cell in plain.strip().strip("|").split("|")]


def read_rows(page: str) -> list[Row]:
    after = list(itertools.dropwhile(lambda line: line.strip() != HEADING, page.splitlines()))[1:]
    section = itertools.takewhile(lambda line: not line.startswith("## "), after)
    from_table = itertools.dropwhile(lambda line: not line.startswith("|"), section)
    table = [cells(line) for line in itertools.takewhile(lambda line: line.startswith("|"), from_table)]
    if len(table) < 3 or table[0] != COLUMNS:
        raise ValueError(f'there is no table of {" | ".join(COLUMNS)} under "{HEADING}"')
    rows = []
    for row in table[2:]:
        if len(row) != len(COLUMNS) or not re.fullmatch(r"\d+(\.\d+)?", row[3]):
            raise ValueError(f'the row "{row[0]}" must have four cells, and a plain number in the last')
        rows.append(Row(row[0], re.split(r"[,:]\s|\s[\d(]", row[2])[0], float(row[3])))
    return rows


def draw(rows: list[Row]) -> str:
    label = round(MARGIN + CHARACTER * max(max(len(row.work), len(row.peer) + 8) for row in rows))
    left = label + 12
    scale = LONGEST_BAR / max(1, *(row.ratio for row in rows))
    bottom = TOP + ROW * len(rows)
    width, height = left + LONGEST_BAR + 56 + MARGIN, bottom + 34
    summary = "; ".join(f"{row.work}: {row.ratio:g} times the speed of {row.peer}" for row in rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<desc>{escape(summary)}</desc>",
        f"<style>{STYLE}</style>",
        f'<rect class="ground" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6"/>',
        f'<text class="strong" x="{MARGIN}" y="32">minigpt\'s speed, as a multiple of the peer\'s</text>',
    ]
    for i, row in enumerate(rows):
        middle, length = TOP + ROW * i + ROW // 2, scale * row.ratio
        kind = "bar" if row.ratio >= 1 else "behind"
        parts += [
            f'<text x="{label}" y="{middle - 2}" text-anchor="end">{escape(row.work)}</text>',
            f'<text class="faint" x="{label}" y="{middle + 13}" text-anchor="end">against {escape(row.peer)}</text>',
            f'<rect class="{kind}" x="{left}" y="{middle - BAR // 2}" width="{length:.1f}" height="{BAR}" rx="2"/>',
            f'<text class="strong" x="{left + max(length, scale) + 8:.1f}" y="{middle + 5}">{row.ratio:g}×</text>',
        ]
    level = f"{left + scale:.1f}"
    parts += [
        f'<line x1="{level}" x2="{level}" y1="{TOP}" y2="{bottom + 2}"/>',
        f'<text class="faint" x="{level}" y="{bottom + 18}" text-anchor="middle">1×</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=DOCS / "performance.md")
    parser.add_argument("svg", nargs="?", type=Path, default=DOCS / "speed.svg")
    args = parser.parse_args()
    try:
        args.svg.write_text(draw(read_rows(args.page.read_text(encoding="utf-8"))), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot chart {args.page}: {error}\n")


if __name__ == "__main__":
    main()
