"""The `lobenode` command."""

from typing import Annotated

import typer

from lobenode import __version__
from lobenode.node import logs
from lobenode.node.commands import evaluation, matching, models, node, studies, training, users

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_PANELS = {
    "Studies": (studies.demo, studies.analyze, studies.series, studies.batch, matching.match),
    "The node": (
        node.serve,
        node.check,
        node.status,
        node.retry,
        node.pull,
        node.forget,
        node.audit,
    ),
    "The model": (training.train, evaluation.evaluate),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(users.app, name="user", rich_help_panel="The node")
app.add_typer(models.app, name="models", rich_help_panel="The model")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lobenode {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print it and exit.")
    ] = False,
) -> None:
    """Segments the lung lobes in chest CT and reports their volumes. Not a medical device."""
    logs.prepare_process()
