"""The commands for the published models' weights."""

from pathlib import Path
from typing import Annotated

import typer

from lobenode.node import terminal
from lobenode.node.commands.options import ConfigFile, exit_status, node_config
from lobenode.pipeline.published import models

app = typer.Typer(no_args_is_help=True, help="Install the weights of a published engine.")


@app.command()
def install(
    name: models.ModelName,
    source: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FOLDER", exists=True, file_okay=False, help="Instead of downloading."
        ),
    ] = None,
    config_file: ConfigFile = None,
) -> None:
    """Get a published engine's weights and record their checksums. The node never downloads."""
    with exit_status():
        folder = node_config(config_file).pipeline.models
        version = models.install(name, folder, source, terminal.say)
    terminal.say(f"Weights {version} of {name} are in {models.folder_of(name, folder)}.")
