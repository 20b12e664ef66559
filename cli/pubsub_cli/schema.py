"""`schema`: the JSON Schemas of what users send."""

from __future__ import annotations

import json

import click

from pubsub_schemas.json_schemas import NAMES, json_schema


@click.command()
@click.argument("name", type=click.Choice(NAMES))
def schema(name: str) -> None:
    """Print the JSON Schema of a request body."""
    click.echo(json.dumps(json_schema(name), indent=2))
