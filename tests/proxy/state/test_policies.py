from pubsub_proxy.state.model import StoredPolicy
from pubsub_proxy.state.policies import PolicyWrite
from pubsub_schemas import strict_json
from support.cases import rule

NORMAL = {"group": "*", "filter": [rule("n", "eq", 1)], "until": None}


def stored(**changes):
    document = NORMAL | {"since": "2026-01-01T00:00:00Z"} | changes
    return StoredPolicy("p", "*", strict_json.dumps(document), since_given=False)


def test_a_comparison_is_kept_only_for_the_version_that_it_was_made_with():
    write = PolicyWrite(NORMAL)
    same = stored(filter=[{"val": 1, "op": "eq", "key": "n"}])
    assert write.edit_of(same) is write.edit_of(same)
    assert write.edit_of(same).changed == set()
    other = stored(filter=[rule("n", "eq", True)], description="Trucks")
    assert write.edit_of(other).changed == {"filter", "description"}
