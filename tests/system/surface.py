"""Lists all that is public, a line each. To record an addition:

.venv/bin/python tests/system/surface.py
"""

import inspect
import re
from pathlib import Path

import click

import pubsub_edge
import pubsub_pipelines
import pubsub_sgx
from pubsub_cli.main import cli
from pubsub_cli.settings import FIELDS
from pubsub_pipelines._operators import LUA_OPERATORS, OPERATORS
from pubsub_pipelines._plan import TABLES
from pubsub_proxy.adapters.http import control
from pubsub_proxy.adapters.http.documents.openapi import openapi
from pubsub_proxy.adapters.http.documents.shapes import FRAMES

RECORD = Path(__file__).with_suffix(".txt")
ROOT = Path(__file__).parents[2]
BROKER = "schemas", "policy", "proxy"
MADE_BY_USERS = "Client", "AsyncClient", "Attestation", "CasAttestation", "Pipeline", "Sensor"


def routes():
    for rule in control.create_app().url_map.iter_rules():
        path = re.sub(r"<.*?>", "{}", rule.rule)
        yield from (f"route {method} {path}" for method in rule.methods - {"HEAD", "OPTIONS"})
    for path, operations in openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {re.sub(r'{.*?}', '{}', path)}"
            named = (each for each in operation.get("parameters", ()) if each["in"] != "path")
            yield from (f"{route}: {each['in']} {each['name']}" for each in named)


def members(schema, name):
    """The fields of a JSON Schema, and the fixed values that they take."""
    yield from (f"{name} = {value}" for value in schema.get("enum", ()))
    if "const" in schema:
        yield f"{name} = {schema['const']}"
    for field, child in schema.get("properties", {}).items():
        yield f"{name}.{field}"
        yield from members(child, f"{name}.{field}")
    for child in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(child, dict):
            yield from members(child, name)


def messages():
    for name, schema in openapi()["components"]["schemas"].items():
        yield from members(schema, f"body {name}")
    for name, schema in FRAMES.items():
        yield from members(schema, f"frame {name}")


def error_codes():
    sources = (file.read_text() for name in BROKER for file in (ROOT / name).rglob("*.py"))
    return {code for text in sources for code in re.findall(r'\bcode ?= ?"(\w+)"', text)}


def metrics():
    """As the manual lists them, which test_monitoring.py holds to what is served."""
    manual = (ROOT / "docs/how-to/monitoring.md").read_text()
    return re.findall(r"^\| `(\w+)` \| (?:counter|gauge|histogram) ", manual, re.MULTILINE)


def commands(command, words):
    yield f"command {words}"
    options = [each for each in command.params if isinstance(each, click.Option)]
    yield from (
        f"command {words}: argument {i + 1}" for i in range(len(command.params) - len(options))
    )
    for option in options:
        yield from (f"command {words}: {flag}" for flag in (*option.opts, *option.secondary_opts))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{words} {name}")


def parameters(function, name):
    given = inspect.signature(function).parameters.values()
    for i, each in enumerate((each for each in given if each.name != "self"), 1):
        place = "" if each.kind is each.KEYWORD_ONLY else f" at {i}"
        need = "" if each.default is each.empty else ", optional"
        yield f"python {name}: {each.name}{place}{need}"


def exports(package):
    for export in package.__all__:
        kind, name = getattr(package, export), f"{package.__name__}.{export}"
        yield f"python {name}"
        if export in MADE_BY_USERS:
            yield from parameters(kind, name)
        bases = [each for each in getattr(kind, "__mro__", ()) if "pubsub_" in each.__module__]
        defined = {member for each in (kind, *bases) for member in vars(each)}
        for member in defined.union(*map(inspect.get_annotations, (kind, *bases))):
            if not member.startswith("_"):
                yield f"python {name}.{member}"
                # A TypedDict's field may share its name with a method of dict, as `values` does.
                if member in defined and inspect.isroutine(found := getattr(kind, member)):
                    yield from parameters(found, f"{name}.{member}")


def pipeline_keys():
    for table, (required, optional) in TABLES.items():
        yield from (f"pipeline {table or 'file'}: {name}" for name in (*required, *optional))
    for op, kind in (*OPERATORS.items(), *LUA_OPERATORS.items()):
        yield from (
            f"pipeline step {op}: {name}" for name in ("op", *kind.required, *kind.optional)
        )


def surface():
    lines = {
        *routes(),
        *messages(),
        *(f"error {code}" for code in error_codes()),
        *(f"metric {name}" for name in metrics()),
        *commands(cli, "pubsub-sgx"),
        *(f"setting {name}" for name in FIELDS),
        *exports(pubsub_sgx),
        *exports(pubsub_pipelines),
        *exports(pubsub_edge),
        *pipeline_keys(),
    }
    # An argument that was required, and is now optional, can still be given.
    return lines | (recorded() & {line.removesuffix(", optional") for line in lines})


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(surface())))
