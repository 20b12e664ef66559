"""Each target takes any bytes. It may refuse them in the one way that its callers expect; what it
accepts must have the property that the target asserts."""

import json
from contextlib import suppress

from fuzz import mqtt
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_policy.policies import normalize, parse_policy
from pubsub_proxy.ingest.events import parse_events
from pubsub_proxy.log import records
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged, Sealer
from pubsub_schemas import link, strict_json
from pubsub_schemas.errors import BrokerError
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.explain import explain
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import UNLIMITED, Limits
from pubsub_schemas.paths import Meta, parse_key
from support.cases import own_cases
from support.stores import events_of
from support.world import World

LIMITS = Limits()
INDEXED = 12  # Enough copies of a filter for the index to build something.
ANN = Identity("acme", "ann", frozenset())
SEALER, CURSORS = Sealer(LogKeys.generate()), Cursors(bytes(32))
SEALED = SEALER.seal(1, SEALER.genesis, b"content")


def text_of(data):
    """As the command line and the query give it."""
    return data.decode(errors="surrogateescape")


def paths(data):
    try:
        key = parse_key(text_of(data))
    except ValueError:
        return
    if not isinstance(key, Meta):
        assert parse_key(".".join("".join(f"\\{c}" for c in name) for name in key)) == key


def filters(data):
    """A filter and an event, a line each. The index must agree with the plain evaluator."""
    document, _, event_text = data.partition(b"\n")
    try:
        constraints = parse_filter(strict_json.loads(document), LIMITS)
        event = json.loads(parse_events(event_text, LIMITS).lines.splitlines()[0])
    except (BrokerError, IndexError):
        return
    parties = Parties(ANN.owner, ANN.owner)
    wanted = matches(constraints, event, parties)
    assert all(each["holds"] for each in explain(constraints, event, parties)) == wanted
    world = World(readers=[ANN])
    for i in range(INDEXED):
        world.subscribe(0, str(i), strict_json.loads(document))
    answer = world.match([link.Run(1, 1, 1, *ANN.owner, None)], [event])
    assert [len(ids.split()) for hits in answer.hits for ids in hits.ids] == [INDEXED] * wanted


def policies(data):
    """What the proxy accepts, a matcher must be able to read."""
    try:
        normal = normalize(strict_json.loads(data), "acme", LIMITS)
    except BrokerError:
        return
    assert parse_policy(json.loads(strict_json.dumps(normal)), "acme", UNLIMITED).org == "acme"


def typed_filters(data):
    try:
        document = parse_typed_filter(text_of(data).split("\n"))
    except BrokerError:
        return
    sent = strict_json.loads(strict_json.dumps(document).encode())
    assert sent == document
    assert parse_filter(sent, UNLIMITED) is not None


def events(data):
    """What is stored means what was sent, to the strict parser."""
    try:
        stored = parse_events(data, LIMITS)
    except BrokerError:
        return
    values = [value for value, _ in strict_json.scan(strict_json.decode_text(data))]
    sent = [each for value in values for each in (value if isinstance(value, list) else [value])]
    assert [strict_json.loads(each) for each in stored.lines.splitlines()] == sent
    assert stored.total == len(sent)


def link_frames(data):
    head, _, body = data.partition(b"\0")
    with suppress(link.LinkError):
        link.decode_prefix(data.ljust(link.PREFIX.size)[: link.PREFIX.size])
    try:
        _, answer = link.decode_answer(link.decode_header(head), body)
    except link.LinkError:
        return
    assert all(len(hits.events) == len(hits.views) == len(hits.ids) for hits in answer.all_hits())


def sealed_records(data):
    """The data, and the data laid over a good record. No record but the good one opens."""
    overlaid = bytes(a ^ b for a, b in zip(SEALED, data.ljust(len(SEALED), b"\0"), strict=False))
    for blob in (data, overlaid):
        try:
            [(_, content)] = SEALER.open_chain(1, [blob], SEALER.genesis)
        except LogDamaged:
            assert blob != SEALED
        else:
            assert (blob, content) == (SEALED, b"content")


def record_contents(data):
    """Contents are read only once they have opened, so any must come back whole."""
    name, *lines = data.split(b"\n")
    lines, org = [line for line in lines if line], name.decode(errors="replace")
    size = len(b"\n".join(lines))
    entries = [Published(1, org, org, len(lines), size, [org], None, None)]
    content = records.encode_content(entries, lines)
    assert records.decode_entries(1, content) == entries
    assert events_of(records.Record(1, b"", entries, content)) == lines


def cursors(data):
    for text in (text_of(data), data[:16].hex()):
        with suppress(BrokerError):
            mark = CURSORS.decode(text, "after")
            assert CURSORS.decode(CURSORS.encode(mark), "after") == mark


def _lines(*values):
    return "\n".join(map(json.dumps, values)).encode()


_FILTERS = own_cases("filters")
_ANSWER = link.encode_answer(1, link.Answer(2, [link.Hits(0, [1], [0], [b"a b"], [7])], [b"{}"]))
_TYPED = [
    "lat > 50\nid = truck-bcd",
    "status not in late, 'lost, found'",
    'time >= "2020-06-30T00:00:00Z" as time',
    "lat,lon within 5km of 51.05, 13.74",
    '{"not": [{"key": "eta", "op": "exists", "val": true}]}',
]

# Each target, with inputs that it accepts, to start from.
TARGETS = {
    paths: [b"cargo.temp", b"a\\.b\\\\", b"$sender"],
    filters: [_lines(case["filter"], event) for case in _FILTERS for event in case["match"][:2]],
    policies: [_lines(each) for case in own_cases("policies") for each in case["policies"]],
    typed_filters: [text.encode() for text in _TYPED],
    events: [b'{"a":1.5e3,"b":[null,"\\u00e9"]}\n{"n":18446744073709551616}', b'[{"a":{"a":-0}}]'],
    link_frames: [_ANSWER[link.PREFIX.size :].replace(b"}{}", b"}\0{}")],
    sealed_records: [b"", SEALED],
    record_contents: [b'acme\n{"a":1}\n{}'],
    mqtt.mqtt_packets: mqtt.SEEDS,
    cursors: [b"0123456789abcdef" * 2],
}
