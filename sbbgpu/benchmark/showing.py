"""The benchmark's results as tables and as a plot."""

import io
from typing import Any

import pandas as pd

_FORMATS = {
    "executed_per_second": ("executed G/s", 1e-9, "{:.2f}"),
    "nominal_per_second": ("nominal G/s", 1e-9, "{:.2f}"),
    "share_of_limit": ("of limit", 1, "{:.0%}"),
    "seconds": ("call ms", 1e3, "{:.2f}"),
    "upload_seconds": ("upload ms", 1e3, "{:.1f}"),
    "download_seconds": ("download ms", 1e3, "{:.1f}"),
}
_HOST = (
    "On a GPU, that default fit makes {launches:,} launches and {waits:,} waits. The host's share "
    "is about {host_seconds:.1f} s, or {host_share:.0%} of the fit on one CPU thread."
)


def to_text(report: dict[str, Any]) -> str:
    machine = report["machine"]
    results = pd.DataFrame(report["results"])
    table = results[["sweep", "operators", "programs", "points", "features", "operation", "device"]]
    for key, (title, unit, form) in _FORMATS.items():
        if key != "download_seconds" or machine["gpus"]:
            table = table.assign(**{title: (results[key] * unit).map(form.format, "ignore")})
    training = pd.DataFrame(report["training"]).rename(columns={"training_accuracy": "accuracy"})
    lines = [", ".join(f"{key} {value}" for key, value in machine.items() if value), ""]
    lines += [table.to_string(index=False, na_rep=""), "", "Whole fits"]
    lines += [training.to_string(index=False, float_format="{:.3f}".format), ""]
    for host in report["host"]:
        lines += [_HOST.format(**host)]
    for device, seconds in report["compile_seconds"].items():
        lines += [f"{device}: the first call took {seconds:.2f} s to compile or load its kernel."]
    for device, points in report["break_even_points"].items():
        verdict = f"from {points:,} points" if points else "at none of these sizes"
        lines += [f"{device} is faster than the CPU {verdict}."]
    return "\n".join(lines)


def to_picture(report: dict[str, Any], file_format: str) -> bytes:
    """Executed instructions a second of fused scores, along each sweep. It needs matplotlib."""
    from matplotlib.figure import Figure

    scores = pd.DataFrame(report["results"]).query("operation == 'scores'")
    usual = scores[scores["sweep"] == "operators"].iloc[0]
    centre = (scores["sweep"] == "points") & (scores["points"] == usual["points"])
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    *curves, dots = figure.subplots(1, 4, sharey=True)
    for axes, sweep in zip(curves, ("points", "programs", "features"), strict=True):
        for device, rows in scores[centre | (scores["sweep"] == sweep)].groupby("device"):
            rows = rows.sort_values(sweep)
            axes.loglog(rows[sweep], rows["executed_per_second"], "o-", label=device)
        axes.set_xlabel(sweep)
    mixes = scores["sweep"].isin(["operators", "evolved"]) & (scores["points"] == usual["points"])
    rates = scores[centre | mixes].pivot_table("executed_per_second", "operators", "device")
    for device in rates:
        dots.plot(rates.index, rates[device], "o")
    dots.tick_params("x", labelrotation=20)
    dots.set_ylim(scores["executed_per_second"].min() / 3)
    curves[0].set_ylabel("executed instructions a second")
    curves[0].legend()
    machine = report["machine"]
    names = [f"{machine['cpu']}, threads: {machine['threads']}", *machine["gpus"].values()]
    figure.suptitle("; ".join(names))
    figure.savefig(image := io.BytesIO(), format=file_format, dpi=110)
    return image.getvalue()
