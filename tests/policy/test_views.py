"""Views that select elements, round numbers and give pseudonyms."""

import json
import math
import random
from decimal import ROUND_HALF_EVEN, Context, Decimal

import pytest

from pubsub_policy.access import Envelope, Subscriber, delivery
from pubsub_policy.policies import normalize, parse_policy
from pubsub_policy.pseudonyms import pseudonym
from pubsub_schemas.errors import Invalid
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import ANONYMOUS, Identity, Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED
from support import sharing
from support.cases import rule

KEY = bytes(range(32))
ENVELOPE = Envelope(Owner("acme", "truck"), 0)
SHOP = Identity("shop", "x")
OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
HIDDEN = object()


def gets(event, *fields_of_each_policy, constraints=(), who=SHOP):
    documents = [{"group": "*", "fields": each} for each in fields_of_each_policy]
    normals = [normalize(each, "acme", Limits()) for each in documents]
    policies = [parse_policy(each, "acme", Limits(), pseudonym_key=KEY) for each in normals]
    return delivery(parse_filter(list(constraints)), policies, Subscriber(who), ENVELOPE, event)


def shown_by_the_contract(value, entries):
    """A second reading of the contract. `entries` are (names left of the path, the entry)."""
    here = [entry for names, entry in entries if not names]
    if any(isinstance(entry, str) for entry in here):
        return value
    if isinstance(value, list):
        elements = (shown_by_the_contract(each, entries) for each in value)
        return [each for each in elements if each is not HIDDEN] or HIDDEN
    if isinstance(value, dict):
        for entry in here:
            where = parse_filter(entry.get("where", [{"or": []}]), refs=True)
            if matches(where, value, Parties(ENVELOPE.sender, SHOP.owner)):
                if "fields" not in entry:
                    return value
                entries = entries + with_names(entry["fields"])
        members = {
            name: shown_by_the_contract(each, [(n[1:], e) for n, e in entries if n[:1] == [name]])
            for name, each in value.items()
        }
        return {name: each for name, each in members.items() if each is not HIDDEN} or HIDDEN
    digits = [entry["round"] for entry in here if "round" in entry]
    if digits and type(value) in (int, float):
        return round(value, max(digits)) or type(value)()
    names = [entry["pseudonym"] for entry in here if "pseudonym" in entry]
    if names and type(value) in (int, float, str):
        return pseudonym(KEY, SHOP.org, min(names), value, UNMETERED)
    return HIDDEN


def with_names(fields):
    return [((each if isinstance(each, str) else each["path"]).split("."), each) for each in fields]


def test_overlapping_entries_show_what_the_contract_says():
    rng, shown = random.Random(0), 0
    for _ in range(1500):
        policies, event = (
            [sharing.fields(rng) for _ in range(rng.randrange(1, 4))],
            sharing.event(rng),
        )
        expected = shown_by_the_contract(event, [e for each in policies for e in with_names(each)])
        got = gets(event, *policies)
        assert json.dumps(got) == json.dumps({} if expected is HIDDEN else expected)
        shown += "load" in got
    assert shown > 300


def test_rounding_is_exact_on_every_interpreter():
    rng, exact = random.Random(0), Context(prec=400)
    numbers = [
        0.5,
        1.5,
        2.675,
        1e308,
        -1e308,
        5e-324,
        *(rng.uniform(-9e4, 9e4) for _ in range(200)),
    ]
    for digits in (-15, -2, 0, 2, 15):
        step = Decimal(1).scaleb(-digits)
        expected = [float(Decimal(each).quantize(step, ROUND_HALF_EVEN, exact)) for each in numbers]
        assert gets({"n": numbers}, [{"path": "n", "round": digits}]) == {"n": expected}


def test_a_rounded_zero_has_no_sign():
    [zero] = gets({"n": [-0.004, True, None, "1"]}, [{"path": "n", "round": 2}])["n"]
    assert math.copysign(1, zero) == 1


def test_pseudonyms_never_change():
    """Partners keep them in their own records."""
    got = gets({"id": ["truck-7", 4, 4.0, 0.5]}, [{"path": "id", "pseudonym": "trucks"}])
    assert got["id"] == [
        "ef6c880e5ec7bdde84ca9285939e55c3",
        "baf53f6e60a317c0761a7c09e1cc2c2a",
        "baf53f6e60a317c0761a7c09e1cc2c2a",
        "21126e697cf2b05dfdba11db091ef4ff",
    ]


def test_a_pseudonym_depends_on_each_of_its_parts():
    parts = [(KEY, "shop", "a", 4), (bytes(32), "shop", "a", 4), (KEY, "port", "a", 4)]
    parts += [(KEY, "shop", "b", 4), *((KEY, "shop", "a", v) for v in ("4", 2**53 + 1, 2.0**53))]
    assert len({pseudonym(*each, UNMETERED) for each in parts}) == len(parts)


def test_callers_without_a_credential_get_pseudonyms_but_nothing_through_a_ref():
    event = {"id": 1, "load": [{"customer": ""}]}
    assert len(gets(event, [{"path": "id", "pseudonym": "a"}], who=ANONYMOUS)["id"]) == 32
    for where in ([OWN], [{"not": [OWN]}]):
        assert gets(event, ["id", {"path": "load", "where": where}], who=ANONYMOUS) is None


@pytest.mark.parametrize(
    ("inner", "tested", "is_in_view"),
    [({}, "load", True), ({}, "load.x", True), ({"fields": ["id"]}, "load.id", True)]
    + [({"fields": ["id"]}, tested, False) for tested in ("load", "load.customer")],
)
def test_where_puts_its_paths_in_view_though_no_element_is_kept(inner, tested, is_in_view):
    fields, absent = [{"path": "load", "where": [OWN], **inner}], [rule(tested, "exists", False)]
    got = gets({"load": [{"customer": "mart", "id": 1}]}, fields, constraints=absent)
    assert got == ({} if is_in_view else None)


def nested(levels):
    return ["a"] if levels == 1 else [{"path": "a", "where": [], "fields": nested(levels - 1)}]


LISTED = {"key": "id", "op": "eq", "ref": "partner.ids"}


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"fields": [{"path": "a"}]}, "fields[0]"),
        ({"fields": [{"round": 1}]}, "fields[0].path"),
        ({"fields": [{"path": "$sender", "round": 1}]}, "fields[0].path"),
        ({"fields": [{"path": "a", "round": 1, "pseudonym": "b"}]}, "fields[0]"),
        *(({"fields": [{"path": "a", "round": n}]}, "fields[0].round") for n in (16, 1.0, True)),
        ({"fields": [{"path": "a", "round": 1, "fields": []}]}, "fields[0].fields"),
        ({"fields": [{"path": "a", "pseudonym": ""}]}, "fields[0].pseudonym"),
        ({"fields": [{"path": "a", "where": None}]}, "fields[0].where"),
        ({"fields": [{"path": "a", "where": [], "fields": None}]}, "fields[0].fields"),
        ({"fields": [{"path": "a", "where": [], "fields": ["b"] * 1024}]}, "fields[0].fields"),
        (
            {"fields": [{"path": "a", "where": [], "fields": ["b." * 64 + "b"]}]},
            "fields[0].fields[0]",
        ),
        ({"fields": nested(9)}, "fields" + "[0].fields" * 8),
        (
            {"fields": [{"path": "a", "where": [{"not": [LISTED]}]}]},
            "fields[0].where[0].not[0].ref",
        ),
        ({"filter": [{"not": [rule("a", "any", [LISTED])]}]}, "filter[0].not[0].val[0].ref"),
        ({"filter": [{**LISTED, "ref": "partner."}]}, "filter[0].ref"),
        ({"filter": [{**LISTED, "op": "ne"}]}, "filter[0].ref"),
        *(({"group": group}, "group") for group in ("partner:", "partner:acme/premium")),
        ({"expires": "soon"}, "expires"),
        *(({"delay_s": delay_s}, "delay_s") for delay_s in (-1, True, "5", math.nan, 86_401)),
        *(({"description": text}, "description") for text in (5, "x" * 2001)),
    ],
)
def test_a_bad_policy_is_refused_at_its_place(more, field):
    with pytest.raises(Invalid) as refusal:
        normalize({"group": "*", **more}, "acme", Limits())
    assert refusal.value.field == field
