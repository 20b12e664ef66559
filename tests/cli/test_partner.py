import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.tenant import Tenant

pytestmark = pytest.mark.processes

ENTRY = {"tags": ["größe"], "values": {"gln": ["4012345000009"]}}


def entry(result):
    (printed,) = result.lines
    return {name: printed[name] for name in ("tags", "values")}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_put_list_put_back_and_delete(tenant, tmp_path, encoding):
    path = tmp_path / "shop.json"
    path.write_text(json.dumps(ENTRY, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    made = tenant.run("partner", "put", "shop", path).lines
    assert made == [{"org": "shop", **ENTRY, "suspended": False}]
    listed = tenant.run("partner", "list")
    assert listed.lines == made
    assert tenant.run("partner", "put", "shop", stdin=listed.stdout.encode()).lines == made
    assert tenant.run("partner", "delete", "shop") == (0, "", "Deleted partner shop.\n")
    assert tenant.run("partner", "list").lines == []


def test_of_two_who_get_edit_and_put_the_second_is_refused(tenant):
    tenant.run("partner", "put", "shop", "--tag", "a", "--create")
    read = tenant.run("partner", "get", "shop")
    assert tenant.run("partner", "list", "--with-etag").lines == read.lines
    etag = read.lines[0]["etag"]
    tenant.run("partner", "put", "shop", "--tag", "b", "--if-match", etag)
    assert "has changed" in tenant.run("partner", "put", "shop", stdin=read.stdout.encode()).error
    assert "has changed" in tenant.run("partner", "delete", "shop", "--if-match", etag).error
    assert "exists already" in tenant.run("partner", "put", "shop", "--tag", "c", "--create").error
    assert tenant.client().get_partner("shop")["tags"] == ["b"]


def test_a_value_is_text_unless_it_is_given_as_json(tenant):
    given = "gln=4012345000009", "gln=007", "x=true", "x=a:=b", "n:=7", 'n:=[true, null, "a,b"]'
    made = tenant.run("partner", "put", "shop", *(f"--value={each}" for each in given))
    assert json.dumps(entry(made)["values"]) == json.dumps(
        {"gln": ["4012345000009", "007"], "x": ["true", "a:=b"], "n": [7, True, None, "a,b"]}
    )


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["--value", "P7"], b"", "NAME=TEXT"),
        (["--value", "s="], b"", "is empty"),
        (["--value", "s=P7,P9"], b"", "repeat --value"),
        (["--value", 's="007"'], b"", "as JSON"),
        (["--value", "s:=007"], b"", "not JSON"),
        (["--value", "s:={}"], b"", "string, number"),
        (["--value", "s=\udcff"], b"", "not valid Unicode"),
        (["--tag", "a,b"], b"", "repeat --tag"),
        (["--tag", "partner:a"], b"", "tags[0]"),
        (["--tag", "a", "--since", "last week"], b"", "give a time"),
        (["-", "--tag", "a"], b"{}", "not both"),
        ([], b"", "the input is empty"),
        ([], b'["a"]', "this is a list"),
        ([], b"{}\n{}", "line 2: more follows"),
        ([], b'{"org": "other"}', "not the org in the path"),
        ([], b'{"tag": ["a"]}', "tags"),
    ],
)
def test_bad_input_is_named_and_registers_nothing(tenant, arguments, stdin, message):
    result = tenant.run("partner", "put", "shop", *arguments, stdin=stdin)
    assert result.status != 0
    assert message in result.stderr
    assert list(tenant.client().list_partners()) == []


def test_a_carrier_sees_what_is_assigned_while_it_is_not_suspended(publisher, tenant):
    def run(command, *flags):
        result = publisher.run("partner", command, tenant.org, *flags)
        assert result.status == 0, result.stderr
        return result

    def seen():
        return [each["id"] for each in tenant.visible() if "id" in each]

    assigned = [{"key": "id", "op": "eq", "ref": "partner.shipments"}]
    publisher.client().put_policy("p", {"group": "partner:carrier", "filter": assigned})
    publisher.client().publish({"id": each} for each in ("007", "8", 9))
    run("put", "--tag", "carrier", "--value", "shipments=007", "--since", "earliest")
    run("add", "--value", "shipments=8")
    run("add", "--value", "shipments:=9", "--since", "yesterday")
    assert seen() == ["007", 9]
    run("suspend")
    assert "is suspended" in run("add", "--tag", "premium").stderr
    assert seen() == []
    run("resume")
    left = run("remove", "--value", "shipments=007", "--tag", "premium")
    assert entry(left) == {"tags": ["carrier"], "values": {"shipments": ["8", 9]}}
    assert seen() == [9]


def test_removing_what_is_not_there_fails_and_removes_the_rest(tenant):
    tenant.client().put_partner("shop", {"tags": ["a", "b"], "values": {"dock": [7]}})
    flags = "--tag", "a", "--tag", "B", "--value", "dock=7"
    result = tenant.run("partner", "remove", "shop", *flags)
    assert result.status == 1
    assert "had no tag B, and no value dock=7 (but it has dock:=7)" in result.stderr
    assert tenant.client().get_partner("shop")["tags"] == ["b"]
    assert tenant.run("partner", "remove", "shop").status == 2


def test_commands_that_run_at_once_lose_no_edit(shared_broker):
    with Tenant(shared_broker) as tenant, ThreadPoolExecutor() as pool:
        tenant.client().put_partner("shop", {"tags": ["old"]})
        edits = ["add", "--tag=a"], ["add", "--tag=b"], ["remove", "--tag=old"], ["suspend"]
        results = pool.map(lambda edit: tenant.run("partner", *edit, "shop"), edits)
        assert [each.status for each in results] == [0] * len(edits)
        stored = tenant.client().get_partner("shop")
    assert (sorted(stored["tags"]), stored["suspended"]) == (["a", "b"], True)


def test_lifting_a_strangers_suspension_does_not_make_it_a_partner_unasked(tenant):
    client = tenant.client()
    client.put_policy("all", {"group": "partner:*"})
    assert "check the spelling" in tenant.run("partner", "suspend", "rival").stderr
    assert "under the policy all" in tenant.run("partner", "resume", "rival").stderr
    assert client.get_partner("rival")["suspended"]
    assert tenant.run("partner", "resume", "rival", "--yes").lines[0]["suspended"] is False
    client.suspend_partner("rival")
    assert "lifted its suspension" in tenant.run("partner", "delete", "rival").stderr


def test_an_org_takes_events_only_from_its_partners(publisher, tenant):
    publisher.client().publish([{"id": 1}], to=[f"org:{tenant.org}"])
    assert "only from its partners" in tenant.run("partner", "suspend", "*").stderr
    assert {"id": 1} not in tenant.visible()
    assert "has suspended *" in tenant.run("diagnose", "--wait", "1").stdout
    assert tenant.run("partner", "add", publisher.org).status == 0
    assert {"id": 1} in tenant.visible()


def test_an_orgs_name_stays_text(tenant):
    org = "shop\u202e\u2028"
    result = tenant.run("partner", "suspend", org)
    assert result.lines[0]["org"] == org
    assert all(line.isprintable() for line in (result.stdout + result.stderr).split("\n"))
