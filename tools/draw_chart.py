"""Draw docs/speed.svg from the tables of docs/performance.md: python tools/draw_chart.py"""

from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"
SECTIONS, ROW = ["Words", "WordPiece", "BPE"], "WikiText, batch 256"


def speeds(section: str) -> dict[str, str]:
    """Each contestant's MB/s as the page prints it."""
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").split(f"\n## {section}\n")[1].splitlines()
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-3]] for line in lines if line.startswith("|"))
    row = next(row for row in rows if row[0] == ROW)
    return dict(zip(header[1:], row[1:], strict=True))


def main() -> None:
    tables = {section: speeds(section) for section in SECTIONS}
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "tokenpipe"}  # text stays text, and ids repeat
    heights = [len(table) for table in tables.values()]
    figure, panels = pyplot.subplots(len(tables), sharex=True, height_ratios=heights, figsize=(7, 4.6))
    for panel, (section, table) in zip(panels, tables.items(), strict=True):
        colours = ["#d9480f"] + ["#adb5bd"] * (len(table) - 1)
        bars = panel.barh(list(table), list(map(float, table.values())), color=colours)
        panel.bar_label(bars, list(table.values()), padding=3)
        panel.set_title(section, loc="left", fontsize=10, fontweight="bold")
        panel.invert_yaxis()
        panel.tick_params(length=0, labelbottom=False)
        panel.spines[:].set_visible(False)
    panels[-1].set_xlabel(f"MB/s from strings to padded tensors, on one core ({ROW})")
    figure.tight_layout()
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
