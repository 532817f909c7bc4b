"""The results file of a run, and the table and the chart that are made from it."""

import json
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
    if row["at_most"] or row["ours"] > row["theirs"] or not row["ours"]:
        return f"{figure(row['ours'] / row['theirs'])} times the cost" if row["theirs"] else ""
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


def table(rows):
    lines = ["| Work | Beside | Ours | Theirs | Ratio | Target |", "|---|---|--:|--:|---|---|"]
    for row in rows:
        cells = [
            row["work"],
            row["beside"],
            amount(row["ours"], row["unit"]),
            amount(row["theirs"], row["unit"]),
        ]
        lines.append(f"| {' | '.join([*cells, ratio(row), target(row)])} |")
    return "\n".join(lines) + "\n"


def write_report(rows, folder, name):
    machine = {
        "cores": os.cpu_count(),
        "load": round(os.getloadavg()[1], 1),
        "architecture": platform.machine(),
        "python": platform.python_version(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    results = folder / f"{name}.json"
    results.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n", encoding="utf-8")
    draw(results)


def draw(results):
    """Chart the times in a results file that stand beside a peer's."""
    rows = json.loads(results.read_text(encoding="utf-8"))["rows"]
    rows = [row for row in reversed(rows) if row["is_peer"]]
    if not rows:
        return
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reconcilekit"})
    _, axes = pyplot.subplots(figsize=(10, 0.9 + 0.33 * len(rows)), layout="constrained")
    speeds = [row["theirs"] / row["ours"] for row in rows]
    colours = ["#2b7bba" if row["met"] and row["ours"] < row["theirs"] else "#c0392b" for row in rows]
    bars = axes.barh([f"{row['work']}: {row['beside']}" for row in rows], speeds, color=colours, log=True)
    axes.bar_label(bars, list(map(figure, speeds)), padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(min(1, *speeds) / 2, max(speeds) * 5)
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.set_xlabel("times as fast (log scale); red is a loss or a missed target")
    axes.spines[["top", "right"]].set_visible(False)
    pyplot.savefig(results.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
