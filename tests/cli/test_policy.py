import json

import pytest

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
