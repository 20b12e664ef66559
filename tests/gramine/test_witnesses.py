"""A proxy inside `gramine-direct`, whose host puts back an old copy of the encrypted vault."""

import shutil

import pytest
import tomli_w

from support.broker import WAIT_S, problem
from support.gramine import DirectProxy, build, direct_matcher, make
from support.witnesses import Witnesses

pytestmark = pytest.mark.timeout(600)  # Gramine hashes every file of two interpreters.


def test_an_old_vault_is_refused_and_a_kill_is_not(tmp_path):
    build(place := tmp_path)  # Its own, since no other test could use this log afterwards.
    vault = place / "proxy-vault"
    with Witnesses(place) as witnesses, direct_matcher(place) as (_, matcher):
        witnesses.enrol(place / "broker")
        settings = {"witnesses": [each.entry for each in witnesses], "witness_timeout_s": WAIT_S}
        (place / "broker/config.toml").write_text(tomli_w.dumps(settings))
        make(place, "proxy-vault")
        with DirectProxy(place, matcher) as proxy:
            owner = proxy.caller("owner", "acme")
            owner.grant("p", group="org:shop")
            proxy.stop()
            old = shutil.copytree(vault, place / "old-vault")
            proxy.start()
            owner.ok("DELETE", "/v1/policies/p")
            proxy.kill()
            proxy.start()
            problem(owner.http.get("/v1/policies/p"), 404)
        shutil.rmtree(vault)
        shutil.copytree(old, vault)
        refusal = pytest.raises(AssertionError, match="the log has been rolled back or forked")
        with refusal, DirectProxy(place, matcher):
            pass
