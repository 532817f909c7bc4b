"""The table and the chart."""

import os
import platform

SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(2**20, "MiB"), (2**10, "KiB"), (1, "B")],
}


def amount(value, unit):
    scales = SCALES.get(unit, [(1, unit)])
    size, name = next((scale for scale in scales if value >= scale[0]), scales[-1])
    return f"{figure(value / size)} {name}"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(row):
    if row["at_most"]:
        return f"{figure(row['ours'] / row['theirs'])} times the cost"
    return f"{figure(row['theirs'] / row['ours'])} times as fast"


def target(row):
    bound = (
        f"at least {row['at_least']:,}"
        if row["at_least"]
        else f"at most {row['at_most']}"
        if row["at_most"]
        else ""
    )
    return bound if row["met"] else f"**missed**: {bound}"


def write_report(rows, folder, name):
    lines = [
        f"Objects: {name}. {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}.",
        "",
        "| Work | Beside | Ours | Theirs | Ratio | Target |",
        "|---|---|--:|--:|---|---|",
    ]
    for row in rows:
        cells = [
            row["work"],
            row["beside"],
            amount(row["ours"], row["unit"]),
            amount(row["theirs"], row["unit"]),
        ]
        lines.append(f"| {' | '.join([*cells, ratio(row), target(row)])} |")
    table = "\n".join(lines) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(
        f"{table}\n![The ratios against peers]({name}.svg)\n", encoding="utf-8"
    )
    draw([row for row in rows if not row["at_most"]][::-1], folder / f"{name}.svg")
    return table


def draw(rows, path):
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reconcilekit"})
    _, axes = pyplot.subplots(figsize=(10, 0.9 + 0.33 * len(rows)), layout="constrained")
    speeds = [row["theirs"] / row["ours"] for row in rows]
    colours = ["#2b7bba" if row["met"] else "#c0392b" for row in rows]
    bars = axes.barh([f"{row['work']}: {row['beside']}" for row in rows], speeds, color=colours, log=True)
    axes.bar_label(bars, list(map(figure, speeds)), padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(0.5, max(speeds, default=1) * 5)
    axes.set_xlabel("times as fast (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    pyplot.savefig(path, metadata={"Date": None, "Creator": None})
