"""Invitations and revocations hold on every proxy, and for what the first release issued."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster.test_proxies import callers, proxies
from cluster.test_upgrades import RAISE, old_env, operator_of, proxy  # noqa: F401
from pubsub_proxy.identity import authority
from support.broker import problem, refused_stream, run_command
from support.enrolment import PATH, ask, enrol, id_of, invite


def test_a_code_works_once_and_a_revocation_everywhere(single, tmp_path):
    with proxies(tmp_path, *[single.url] * 2) as pair:
        desk, nobodies = pair[0].caller("desk", "acme"), [p.caller_with(None) for p in pair]
        for _ in range(10):
            code, keys = invite(desk, "truck"), [authority.new_key() for _ in pair]
            with ThreadPoolExecutor(2) as pool:
                answers = list(pool.map(ask, nobodies, [code] * 2, keys))
            statuses = [each.status_code for each in answers]
            assert sorted(statuses) == [201, 401]
        winner = statuses.index(201)
        joined = enrol(nobodies[1 - winner], code, keys[winner])  # As if its answer had been lost.
        assert len(callers(pair, "desk", "acme")[1].ok("GET", PATH)["items"]) == 10

        there = enrol(pair[1].caller_with(joined.file))
        desk.grant("p", group="org:acme")
        there.subscribe()
        stream, ticket = there.stream(), there.ok("POST", "/v1/tickets")["ticket"]
        maker = pair[0].caller("ann", "acme")
        orphan = invite(maker, "x")
        for each in (joined, maker):
            desk.ok("DELETE", f"{PATH}/{id_of(each)}")
        desk.publish({"n": 1})
        problem(ask(there), 401, "revoked")
        problem(ask(nobodies[1], orphan), 401, "invalid_invitation")
        refused_stream(nobodies[1], 401, ticket=ticket)
        assert (stream.close_code(), stream.unread) == (4401, [])


def test_what_the_first_release_issued_can_be_renewed_and_revoked(single, tmp_path, old_env):  # noqa: F811
    flags = "--log", single.url
    with (
        proxy(tmp_path / "old", *flags, env=old_env) as old,
        proxy(tmp_path / "new", *flags, like=old) as new,
    ):
        issue = "issue", "truck", "--org", "acme", "--valid-for", "2h", "--dir", old.dir
        files = [Path(run_command(*issue, **old_env).stdout.strip()) for _ in "12"]
        stolen, spare = map(new.caller_with, files)
        desk = new.caller("desk", "acme")
        for answer in (ask(spare), desk.http.delete(f"{PATH}/{id_of(stolen)}")):
            problem(answer, 409, "level_too_low")
        # Each release takes the other's tickets.
        old.caller_with(None).stream(ticket=stolen.ok("POST", "/v1/tickets")["ticket"])
        ticket = old.caller_with(files[0]).ok("POST", "/v1/tickets")["ticket"]
        stream = new.caller_with(None).stream(ticket=ticket)
        old.stop()

        operator_of(new).ok("POST", RAISE, {"level": 2})
        renewed = enrol(stolen)
        desk.ok("DELETE", f"{PATH}/{id_of(stolen)}")
        assert stream.close_code() == 1012
        refused_stream(new.caller_with(None), 401, "invalid_ticket", ticket=ticket)
        for each in (stolen, renewed):
            problem(each.http.get("/v1/whoami"), 401, "revoked")
        assert enrol(spare).ok("GET", "/v1/whoami") == spare.ok("GET", "/v1/whoami")
