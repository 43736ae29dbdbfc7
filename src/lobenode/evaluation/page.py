"""An evaluation as one HTML page that needs no other file, and as Markdown."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import jinja2

from lobenode.evaluation import plots
from lobenode.evaluation.tables import Results, Table


@dataclass(frozen=True, slots=True, kw_only=True)
class WorstCase:
    case: str
    dice: float
    """The lowest of its regions."""
    picture: bytes


def html(
    results: Results,
    tables: Sequence[Table],
    worst: Mapping[str, Sequence[WorstCase]],
) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    environment.filters["png"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png).decode()
    )
    return environment.get_template("page.html").render(
        tables=tables,
        boxes={"By region": plots.by_region(results)}
        | {f"Both lungs, by {name}": plots.by_group(results, name) for name in results.columns},
        agreement={method: plots.bland_altman(results, method) for method in results.methods},
        worst=worst,
    )


def markdown(tables: Sequence[Table]) -> Iterator[str]:
    """Long lists of tests are on the page alone."""
    for table in tables:
        yield from (f"## {table.title}", "")
        if table.tests:
            yield from (f"{table.note} {len(table.rows)} comparisons are on the page.", "")
            continue
        if table.note:
            yield from (table.note, "")
        if table.rows:
            for row in (table.headings, ["---"] * len(table.headings), *table.rows):
                yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
            yield ""
