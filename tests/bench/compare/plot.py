"""Draws bandwidth by size: NCCL's all-reduce if that was measured, or else ferry-bench."""

from results import BANDWIDTH, at, size_name
from rig import Failure

SMALLEST_SIZE = 1024
FERRY = {"color": "#0072b2", "marker": "o", "linewidth": 2.5, "zorder": 3}
AWS = {"color": "#009e73", "marker": "^"}
# Each line has a label, a name for points_of, and a style.
PLOTS = {
    "NCCL all-reduce, two ranks": (
        ("Ferry", "nccl/ferry", FERRY),
        ("Ferry, GPU buffers staged", "nccl/staged", FERRY | {"linewidth": 1.2, "linestyle": ":"}),
        ("NCCL Socket, tuned", "nccl/socket ", {"color": "#d55e00", "marker": "s"}),
        ("NCCL Socket", "nccl/socket", {"color": "#e69f00", "marker": "D"}),
        ("aws-ofi-nccl", "nccl/aws", AWS)),
    "ferry-bench, one thread": (
        ("Ferry", "thread/ferry", FERRY),
        ("aws-ofi-nccl", "thread/aws", AWS)),
}


def points_of(results, name):
    """A name that ends in a space stands for every series that begins with it."""
    members = [series for series in results.samples
               if series == name or (name.endswith(" ") and series.startswith(name))]
    points = {}
    for series in members:
        for size in results.sizes(series):
            if size >= SMALLEST_SIZE:
                points[size] = max(points.get(size, 0), results.median(series, at(BANDWIDTH, size)))
    return sorted(points.items())


def choose_lines(results):
    for title, lines in PLOTS.items():
        measured = [(label, points, style) for label, name, style in lines
                    if (points := points_of(results, name))]
        if measured:
            return title, measured
    raise Failure("no bandwidth was measured")


def draw(results, path):
    try:
        import matplotlib.figure
    except ImportError:
        raise Failure("it needs matplotlib; --from can draw saved results elsewhere") from None
    title, lines = choose_lines(results)
    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, points, style in lines:
        axes.plot(*zip(*points), label=label, markersize=5, **style)

    sizes = sorted({size for _, points, _ in lines for size, _ in points})
    hardware = [results.about.get("gpu"), f"{results.about['cores']} cores"]
    axes.set_title(f"{title}, over loopback TCP ({', '.join(filter(None, hardware))})", fontsize=10)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [size_name(size) for size in sizes])
    axes.set(xlabel="Size in bytes", ylabel="GB/s", ylim=(0, None))
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ferry"}):
        figure.savefig(path, metadata={"Date": None})
