"""The figure of doc/performance.md, drawn from the saved tables."""

from matplotlib.figure import Figure

PANELS = {
    "mixture_iterations": "Mixture: ten iterations, beside scikit-learn",
    "hmm_passes": "HMM: one pass, beside hmmlearn",
}


def draw(results):
    figure = Figure((12, 6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        lines = (results / f"{name}.md").read_text("utf-8").splitlines()[2:]
        work, _, _, ratios, goals, *_ = zip(
            *(line[2:].split(" | ") for line in lines), strict=True
        )
        ratios, goals = ([float(cell.split("x")[0]) for cell in own] for own in (ratios, goals))
        axes.hlines(work, 1, ratios, color="0.8")
        axes.plot(ratios, work, "o", label="measured")
        axes.plot(goals, work, "|", color="black", markersize=10, label="goal")
        axes.axvline(1, color="0.4", linewidth=1)
        axes.set(xscale="log", xlabel="times as fast", title=title)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(results / "ratios.png", dpi=90)
