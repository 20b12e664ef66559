import subprocess
import sys

import pytest

from support.cases import ROOT

pytestmark = pytest.mark.processes

IMPORT_EVERYTHING = """
import importlib, pkgutil, sys
for name in ("schemas", "policy", "matcher"):
    sys.path.append(f"{sys.argv[1]}/{name}")
    package = importlib.import_module(f"pubsub_{name}")
    for module in pkgutil.walk_packages(package.__path__, f"pubsub_{name}."):
        print(importlib.import_module(module.name).__name__)
"""


def test_the_matcher_needs_only_the_standard_library():
    command = [sys.executable, "-I", "-S", "-c", IMPORT_EVERYTHING, str(ROOT)]
    imported = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert "pubsub_matcher.index.grid" in imported
