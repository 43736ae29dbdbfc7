"""The page's pictures, as PNG."""

import io
from collections.abc import Mapping, Sequence, Set
from typing import Any

import matplotlib
import numpy as np
import SimpleITK as sitk
from matplotlib.figure import Figure

from lobenode.evaluation.metrics import METRICS
from lobenode.evaluation.tables import Results
from lobenode.pipeline.outline import Outline
from lobenode.reports.report import Region

matplotlib.rcParams["text.parse_math"] = False  # names of methods and groups are the user's text

_TINTS = np.array([(0, 0, 0), (0, 158, 115), (213, 94, 0), (86, 180, 233), (240, 228, 66)]) / 255
_OPACITY = np.array([0, 0.12, 0.8, 0.8, 0.7])


def by_region(results: Results) -> bytes:
    return _boxes(results, {region.label: (region, results.cases) for region in results.regions})


def by_group(results: Results, column: str) -> bytes:
    groups = results.columns[column]
    return _boxes(results, {name: (Region.LUNGS, among) for name, among in groups.items()})


def bland_altman(results: Results, method: str) -> bytes:
    regions = [r for r in results.regions if results.values(method, r, "volume_ml")]
    rows = -(-len(regions) // 4)
    figure = Figure((11, 2.7 * rows), layout="constrained")
    for number, region in enumerate(regions, 1):
        found, true = (
            np.array(list(results.values(method, region, key).values()))
            for key in ("volume_ml", "reference_ml")
        )
        axes, errors = figure.add_subplot(rows, 4, number), found - true
        axes.axhline(0, color="0.8")
        axes.plot((found + true) / 2, errors, "o", markersize=4)
        axes.axhline(errors.mean(), color="black", linewidth=1)
        for sign in (-1, 1) if len(errors) > 2 else ():
            limit = errors.mean() + sign * 1.96 * errors.std(ddof=1)
            axes.axhline(limit, color="black", linestyle="--", linewidth=1)
        axes.set_title(f"{region.label}: {errors.mean():+.0f} mL", fontsize=10)
    figure.supxlabel("Mean of the two volumes, mL", fontsize=10)
    figure.supylabel("Found less reference, mL", fontsize=10)
    return _png(figure)


def overlay(ct: sitk.Image, found: Outline, true: Outline) -> bytes:
    """The axial and the coronal plane in which the two disagree most."""
    detail = min(found.detail, true.detail)
    images = [sitk.DICOMOrient(i, "LPS") for i in (ct, found.at(detail), true.at(detail))]
    hu, mine, theirs = map(sitk.GetArrayViewFromImage, images)
    x_mm, y_mm, z_mm = images[0].GetSpacing()
    differing = np.array([np.count_nonzero(a != b, 1) for a, b in zip(mine, theirs, strict=True)])
    z, y = int(differing.sum(1).argmax()), int(differing.sum(0).argmax())
    figure = Figure((8, 4), layout="constrained", facecolor="black")
    planes: list[tuple[Any, float]] = [(np.s_[z], y_mm), (np.s_[::-1, y], z_mm)]
    for axes, (plane, height_mm) in zip(figure.subplots(1, 2), planes, strict=True):
        a, b = mine[plane], theirs[plane]
        kinds = np.select([(a == 0) & (b == 0), a == b, a == 0, b == 0], [0, 1, 2, 3], 4)
        grey, opacity = np.interp(hu[plane], (-1150, 350), (0, 1)), _OPACITY[kinds]
        rgb = (grey * (1 - opacity))[..., None] + _TINTS[kinds] * opacity[..., None]
        axes.imshow(rgb, aspect=height_mm / x_mm)
        axes.set_axis_off()
        for mark, place in (("R", 0.02), ("L", 0.95)):
            box = {"facecolor": "black", "pad": 2}
            axes.text(place, 0.5, mark, color="white", transform=axes.transAxes, bbox=box)
    return _png(figure)


def _boxes(results: Results, places: Mapping[str, tuple[Region, Set[str]]]) -> bytes:
    keys = [key for key, metric in METRICS.items() if metric.tested and key != "grade"]
    figure = Figure((11, 2.6 * len(keys)), layout="constrained")
    panels: Sequence[matplotlib.axes.Axes] = list(figure.subplots(len(keys), sharex=True))
    width = 0.8 / len(results.methods)
    for axes, key in zip(panels, keys, strict=True):
        for number, method in enumerate(results.methods):
            for place, (region, among) in enumerate(places.values()):
                if values := list(results.values(method, region, key, among).values()):
                    x = place - 0.4 + (number + 0.5) * width
                    line = {"color": "black"}
                    axes.boxplot(
                        values,
                        positions=[x],
                        widths=0.8 * width,
                        showfliers=False,
                        medianprops=line,
                    )
                    axes.plot(
                        [x] * len(values), values, "o", markersize=4, color=f"C{number}", alpha=0.7
                    )
        axes.set_ylabel(METRICS[key].title)
        axes.set_xticks(range(len(places)), list(places), rotation=20 * (len(places) > 8))
        axes.set_xlim(-0.5, len(places) - 0.5)
    keys_shown = [panels[0].plot([], "o", color=f"C{n}")[0] for n in range(len(results.methods))]
    figure.legend(keys_shown, results.methods, loc="outside upper center", ncols=5)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
