"""Witnesses are among a session's trusted settings, and are checked before it is written."""

import tomllib

import tomli_w

from scone.cas import Cas

ENTRY = {"url": "ws://witness.example:7443", "key": "ab" * 32}


def test_the_session_lists_the_witnesses_and_refuses_one_twice(owner):
    owner.folder.config.write_text(tomli_w.dumps({"witnesses": [ENTRY]}))
    files = Cas(owner.render()).files("proxy")
    [config] = (content for path, content in files.items() if path.endswith("config.toml"))
    assert tomllib.loads(config)["witnesses"] == [ENTRY]
    owner.folder.config.write_text(tomli_w.dumps({"witnesses": [ENTRY, ENTRY]}))
    assert "would count as two" in owner.run().output
