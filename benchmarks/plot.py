"""One figure from a benchmark report."""

from typing import Any

from fqi_jax import plots


def figure(report: dict[str, Any]) -> Any:
    def results(name: str, missing: Any) -> Any:
        return report.get(name, {"results": missing})["results"]

    fits = results("finite_horizon", [])
    growth = {"trajectories": results("trajectories", [])} | results("growth", {})
    drawn, (first, second) = plots.panels(2)
    for name, colour in zip(fits[0]["seconds"] if fits else [], plots.COLOURS, strict=False):
        points = [(fit["episodes"], fit["seconds"][name]) for fit in fits]
        first.loglog(*zip(*points, strict=True), "o-", color=colour, label=name)
    for (name, runs), colour in zip(growth.items(), plots.COLOURS, strict=False):
        relative = [[run[x] / runs[0][x] for run in runs] for x in ("size", "seconds")]
        second.loglog(*relative, "o-", color=colour, label=name)
    second.loglog([1, 256], [1, 256], "k:", label="linear")
    first.set(title="One Mountain Car fit", xlabel="trajectories", ylabel="seconds")
    second.set(title="Growth", xlabel="size, relative", ylabel="time, relative")
    drawn.suptitle(report["machine"]["device"])
    for axis in (first, second):
        if axis.lines:
            axis.legend(frameon=False, fontsize=8)
    return drawn
