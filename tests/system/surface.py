"""Lists all that is public, a line each. To record an addition:

.venv/bin/python tests/system/surface.py > tests/system/surface.txt
"""

import inspect
import re
from pathlib import Path

import click

import pubsub_pipelines
import pubsub_sgx
from pubsub_cli.main import cli
from pubsub_cli.settings import FIELDS
from pubsub_pipelines._operators import LUA_OPERATORS, OPERATORS
from pubsub_proxy.web import control, stream

MADE_BY_USERS = "Client", "AsyncClient", "Attestation", "CasAttestation", "Pipeline"


def routes():
    for rule in control.create_app().url_map.iter_rules():
        path = re.sub(r"<.*?>", "{}", rule.rule)
        yield from (f"route {method} {path}" for method in rule.methods - {"HEAD", "OPTIONS"})
    yield from (f"route GET {stream.PATH}?{name}" for name in stream.PARAMETERS)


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
        for member in {*vars(kind), *inspect.get_annotations(kind)}:
            if not member.startswith("_"):
                yield f"python {name}.{member}"
                if inspect.isroutine(found := getattr(kind, member, None)):
                    yield from parameters(found, f"{name}.{member}")


def pipeline_steps():
    for op, kind in (*OPERATORS.items(), *LUA_OPERATORS.items()):
        yield from (
            f"pipeline step {op}: {name}" for name in ("op", *kind.required, *kind.optional)
        )


def surface():
    settings = (f"setting {name}" for name in FIELDS)
    python = *exports(pubsub_sgx), *exports(pubsub_pipelines)
    return {*routes(), *commands(cli, "pubsub-sgx"), *settings, *python, *pipeline_steps()}


def recorded():
    return set(Path(__file__).with_suffix(".txt").read_text().splitlines())


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
