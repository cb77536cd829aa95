"""Draw the tables under "## Against the peers" in docs/performance.md as docs/speed.svg.

Each "###" heading there names a machine, whose first table is a panel. The columns are Work | minigpt | Peer | Ratio.
A Peer cell is a name and then a figure, as in "PyTorch 48.7 ms" or "llama.cpp, 60 tokens/s", and Ratio is a plain
number. Usage: python scripts/bench/chart.py [PAGE [SVG]]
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
MARGIN, TOP, ROW, BAR, LONGEST_BAR, CHARACTER = 20, 76, 42, 22, 260, 7.6
PANEL = LONGEST_BAR + 64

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


def read_rows(machine: str, lines: list[str]) -> list[Row]:
    from_table = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    table = [cells(line) for line in itertools.takewhile(lambda line: line.startswith("|"), from_table)]
    if len(table) < 3 or table[0] != COLUMNS:
        raise ValueError(f'there is no table of {" | ".join(COLUMNS)} under "{machine}"')
    rows = []
    for row in table[2:]:
        if len(row) != len(COLUMNS) or not re.fullmatch(r"\d+(\.\d+)?", row[3]):
            raise ValueError(f'the row "{row[0]}" must have four cells, and a plain number in the last')
        rows.append(Row(row[0], re.split(r"[,:]\s|\s[\d(]", row[2])[0], float(row[3])))
    return rows


def read_panels(page: str) -> dict[str, list[Row]]:
    section = page.partition(f"\n{HEADING}\n")[2].partition("\n## ")[0]
    parts = [part.splitlines() for part in section.split("\n### ")[1:]]
    if not parts:
        raise ValueError(f'there is no machine under "{HEADING}"')
    return {machine: read_rows(machine, lines) for machine, *lines in parts}


def draw_panel(machine: str, rows: list[Row], middles: dict[str, int], left: int, scale: float) -> list[str]:
    parts = [f'<text x="{left}" y="{TOP - 12}">{escape(machine)}</text>']
    for row in rows:
        middle, length = middles[row.work], scale * row.ratio
        kind = "bar" if row.ratio >= 1 else "behind"
        parts += [
            f'<rect class="{kind}" x="{left}" y="{middle - BAR // 2}" width="{length:.1f}" height="{BAR}" rx="2"/>',
            f'<text class="strong" x="{left + max(length, scale) + 8:.1f}" y="{middle + 5}">{row.ratio:g}×</text>',
        ]
    level, bottom = f"{left + scale:.1f}", TOP + ROW * len(middles)
    return [
        *parts,
        f'<line x1="{level}" x2="{level}" y1="{TOP}" y2="{bottom + 2}"/>',
        f'<text class="faint" x="{level}" y="{bottom + 18}" text-anchor="middle">1×</text>',
    ]


def draw(panels: dict[str, list[Row]]) -> str:
    every = [(machine, row) for machine, rows in panels.items() for row in rows]
    peers = {row.work: row.peer for _, row in every}
    middles = {work: TOP + ROW * i + ROW // 2 for i, work in enumerate(peers)}
    label = round(MARGIN + CHARACTER * max(max(len(work), len(peer) + 8) for work, peer in peers.items()))
    scale = LONGEST_BAR / max(1, *(row.ratio for _, row in every))
    width, height = label + 12 + PANEL * len(panels), TOP + ROW * len(peers) + 34
    summary = "; ".join(f"{machine}, {row.work}: {row.ratio:g} times the speed of {row.peer}" for machine, row in every)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<desc>{escape(summary)}</desc>",
        f"<style>{STYLE}</style>",
        f'<rect class="ground" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6"/>',
        f'<text class="strong" x="{MARGIN}" y="32">minigpt\'s speed, as a multiple of the peer\'s</text>',
    ]
    for work, middle in middles.items():
        parts += [
            f'<text x="{label}" y="{middle - 2}" text-anchor="end">{escape(work)}</text>',
            f'<text class="faint" x="{label}" y="{middle + 13}" text-anchor="end">against {escape(peers[work])}</text>',
        ]
    for i, (machine, rows) in enumerate(panels.items()):
        parts += draw_panel(machine, rows, middles, label + 12 + PANEL * i, scale)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=DOCS / "performance.md")
    parser.add_argument("svg", nargs="?", type=Path, default=DOCS / "speed.svg")
    args = parser.parse_args()
    try:
        args.svg.write_text(draw(read_panels(args.page.read_text(encoding="utf-8"))), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot chart {args.page}: {error}\n")


if __name__ == "__main__":
    main()
