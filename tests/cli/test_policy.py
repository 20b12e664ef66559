import json

import pytest

pytestmark = pytest.mark.processes

POLICY = {"group": "*", "filter": [{"key": "n", "op": "eq", "val": 2**70}], "fields": ["größe"]}


def test_put_list_put_back_and_delete(tenant, tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(POLICY, indent=2, ensure_ascii=False), "utf-16", newline="\r\n")
    (installed,) = tenant.run("policy", "put", "open", path).lines
    assert installed.items() >= {"id": "open", **POLICY}.items()

    listed = tenant.run("policy", "list")
    assert listed.lines == [installed]
    assert tenant.run("policy", "put", "open", stdin=listed.stdout.encode()).lines == [installed]

    assert tenant.run("policy", "delete", "open").status == 0
    assert list(tenant.client().list_policies()) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b" \n", "the input is empty"),
        (b'{"group": "a"}\n{"group": "b"}', "line 2: more follows"),
        (b'{"id": "other", "group": "a"}', "not the ID given"),
        (b'{"group": "a", "feilds": ["lat"]}', "fields"),
    ],
)
def test_a_bad_policy_installs_nothing(tenant, text, message):
    assert message in tenant.run("policy", "put", "p", stdin=text).error
    assert list(tenant.client().list_policies()) == []


def test_of_two_who_get_edit_and_put_the_second_is_refused(tenant):
    def put(document, *flags):
        return tenant.run("policy", "put", "p", *flags, stdin=json.dumps(document).encode())

    put({"group": "org:shop", "fields": ["id", "price"]}, "--create")
    (read,) = tenant.run("policy", "get", "p").lines
    assert tenant.run("policy", "list", "--with-etag").lines == [read]
    (narrowed,) = put(read | {"fields": ["id"]}).lines

    assert "has changed since" in put(read | {"fields": ["id", "price", "eta"]}).error
    assert "has changed since" in put({"group": "*"}, "--if-match", read["etag"]).error
    assert "exists already" in put({"group": "*"}, "--create").error
    stale = tenant.run("policy", "delete", "p", "--if-match", read["etag"])
    assert "has changed since" in stale.error
    assert "not an ETag" in tenant.run("policy", "delete", "p", "--if-match", "").error
    assert tenant.run("policy", "get", "p").lines == [narrowed]
    unquoted = narrowed["etag"].strip('"')
    assert tenant.run("policy", "delete", "p", "--if-match", unquoted).status == 0


def test_warnings_go_to_standard_error_and_the_output_can_be_put_back(tenant):
    put = tenant.run("policy", "put", "p", stdin=b'{"group": "org:shop", "fields": ["id, lat"]}')
    assert "Warning (odd_path): fields[0]: a comma" in put.stderr
    assert tenant.run("policy", "put", "p", stdin=put.stdout.encode()).lines == put.lines


def test_both_sides_list_what_is_granted_and_a_description_stays_text(publisher, tenant):
    assert "No policy that covers you" in tenant.run("grants").stderr
    description = "\x1b[2J\x9b\u202e\nmore"
    publisher.client().put_policy("p", {"group": f"org:{tenant.org}", "description": description})
    publisher.client().put_policy("q", {"group": "org:other"})
    assert [p["id"] for p in publisher.run("policy", "list", "--org", tenant.org).lines] == ["p"]
    result = tenant.run("grants")
    assert [(g["publisher"], g["description"]) for g in result.lines] == [
        (publisher.org, description)
    ]
    assert result.stdout.removesuffix("\n").isprintable()
