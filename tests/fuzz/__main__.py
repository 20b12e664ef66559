"""python -m fuzz [SECONDS [TARGET]]: runs each target under atheris for that long."""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

PACKAGES = ["pubsub_schemas", "pubsub_policy", "pubsub_matcher", "pubsub_proxy", "pubsub_cli"]
WORDS = (
    "key op val as ref eq ne in nin lt le gt ge prefix suffix contains wildcard exists within any "
    "or not bbox center radius_m Polygon MultiPolygon Point coordinates number time lowercase null "
    "true false 1e308 -0.0 5e-324 9007199254740993 180 -90 $publisher 9999-12-31T23:59:60-23:59"
)


def fuzz(name, seconds):
    with atheris.instrument_imports(include=PACKAGES):
        from fuzz.targets import TARGETS

    target = next(each for each in TARGETS if each.__name__ == name)
    with tempfile.TemporaryDirectory() as place:
        corpus, words = Path(place, "corpus"), Path(place, "words")
        corpus.mkdir()
        for i, seed in enumerate(TARGETS[target]):
            (corpus / str(i)).write_bytes(seed)
        words.write_text("".join(f'"{word}"\n' for word in WORDS.split()))
        flags = f"-max_total_time={seconds}", f"-dict={words}", "-timeout=10", "-max_len=2000"
        found = f"-artifact_prefix={tempfile.gettempdir()}/{name}-"
        atheris.Setup([name, *flags, found, str(corpus)], target)
        atheris.Fuzz()


def fuzz_all(seconds):
    """libFuzzer ends its process, so each target gets one."""
    from fuzz.targets import TARGETS

    failed = False
    for name in (target.__name__ for target in TARGETS):
        command = [sys.executable, "-m", "fuzz", seconds, name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        last = done.stderr.splitlines()[-12 if done.returncode else -1 :]
        print(f"{name}:", "\n".join(last), done.stdout if done.returncode else "", flush=True)
        failed = failed or done.returncode != 0
    sys.exit(failed)


if len(sys.argv) > 2:
    fuzz(sys.argv[2], sys.argv[1])
else:
    fuzz_all(sys.argv[1] if sys.argv[1:] else "60")
