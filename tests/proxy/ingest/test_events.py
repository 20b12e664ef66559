import json
import random
from functools import partial
from itertools import pairwise

import pytest

from pubsub_proxy.ingest import events
from pubsub_proxy.ingest.events import EventParser, parse_events
from pubsub_schemas import strict_json
from pubsub_schemas.errors import BrokerError, InvalidJson, TooLarge
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED
from support import generators

TWO = (b'{"a":1}\n{"b":"\xc3\xa9"}', 2)


@pytest.mark.parametrize(
    "body",
    [
        '[{"a": 1},\n {"b": "é"}]\n'.encode(),
        '{"a":1}\n{"b":"é"}'.encode(),
        b'\xef\xbb\xbf{"a":1}\r\n\r\n  \r\n{"b":"\\u00e9"}\r\n',
        '{\n "a": 1\n}\n{\n "b": "é"\n}'.encode(),
        '{"a":1}{"b":"é"}'.encode(),
        '[{"a":1},{"b":"é"}]'.encode("utf-16"),
    ],
)
def test_every_form_gives_the_same_events(body):
    assert parse_events(body, Limits()) == TWO


@pytest.mark.parametrize(
    "text",
    [
        "9223372036854775807",
        "-9223372036854775809",
        "18446744073709551616",
        "1" + "0" * 300,
        "-0.0",
    ],
)
def test_numbers_are_kept(text):
    assert parse_events(f'{{"n": {text}}}'.encode(), Limits()) == (f'{{"n":{text}}}'.encode(), 1)


@pytest.mark.parametrize(
    "body",
    [
        b'{"a":1,"a":1}',
        b'{"a":1,"a":2,"pad":"\\u003a"}',
        b'{"a":1,"\\u0061":2}',
        b'[{"ok":1},{"x":[{"a":{},"a":{}}]}]',
        b'{"a":1}\n[{"b":2}]',
        b'[{"a":1}]\n[{"b":2}]',
        b'{"a":"\xed\xa0\x80"}',
        b"null",
        b"",
    ],
)
def test_ambiguous_bodies_are_refused(body):
    with pytest.raises(BrokerError) as refusal:
        parse_events(body, Limits())
    assert refusal.value.status == 400


@pytest.mark.parametrize("form", [b"%b", b"[{},%b]", b"{}\n%b", b"\xef\xbb\xbf[%b]"])
def test_limits_are_exact_in_every_form(form):
    def nested(depth):
        return form % (b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}")

    def sized(size):
        return form % (b'{"a":"%b"}' % (b"x" * (size - 8)))

    assert parse_events(nested(64), Limits())
    assert parse_events(sized(512 * 1024), Limits())
    with pytest.raises(BrokerError, match="nested too deeply; flatten them to 64 levels"):
        parse_events(nested(65), Limits())
    with pytest.raises(TooLarge):
        parse_events(sized(512 * 1024 + 1), Limits())


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"], ids=["fast", "strict"])
def test_events_keep_their_order_and_numbers_in_a_long_body(mark):
    lines = [b'{"n":%d}' % n for n in range(3000)]
    assert parse_events(mark + b"\n".join(lines), Limits()) == (b"\n".join(lines), 3000)
    for last in (b"1", b'{"n":"too long"}'):
        with pytest.raises(BrokerError) as refusal:
            parse_events(mark + b"[%b]" % b",".join([*lines, last]), Limits(max_event_bytes=10))
        assert refusal.value.field == "event 3001"


def test_a_body_with_very_many_commas_gets_the_same_checks():
    many = b'{"a":[%b0]}' % (b"0," * 150_000)
    assert parse_events(b"[%b,%b]" % (many, many), Limits()) == (many + b"\n" + many, 2)
    for last in (b'{"a":1,"a":2}', b'{"a":' * 1000 + b"1" + b"}" * 1000):
        with pytest.raises(InvalidJson):
            parse_events(b"[%b,%b,%b]" % (many, many, last), Limits())


def test_the_fast_parser_never_accepts_or_reads_anything_differently():
    rng, accepted = random.Random(1), 0
    for _ in range(4000):
        text = json.dumps(generators.event(rng)).replace("00000000000000", "")
        for _ in range(rng.randrange(3)):
            old, new = rng.choice([('"b"', '"a"'), ("ab", "\\u003A"), ("1", "1" * 20), (",", "")])
            text = text.replace(old, new, 1)
        try:
            wanted = repr(strict_json.loads(text))
        except BrokerError:
            with pytest.raises(BrokerError):
                parse_events(text.encode(), Limits())
        else:
            assert repr(json.loads(parse_events(text.encode(), Limits()).lines)) == wanted
            accepted += 1
    assert 1000 < accepted < 3500


def outcome(parse):
    try:
        return parse()
    except BrokerError as error:
        return error.detail


def test_wherever_a_body_is_cut_its_events_and_errors_are_those_of_the_strict_parser(monkeypatch):
    rng, kinds = random.Random(2), []
    tricky = [{"s": "},{"}, {"s": "}\n{"}, {"s": "é{"}, {"l": [{}, {}]}, {"n": 10**20}]
    for _ in range(1500):
        monkeypatch.setattr(events, "PIECE_BYTES", rng.randrange(60))
        values = [rng.choice([{"n": n}, {"n": n}, rng.choice(tricky)]) for n in range(12)]
        texts = [
            json.dumps(each, ensure_ascii=False, indent=rng.choice([None] * 9 + [0]))
            for each in values
        ]
        form, between = rng.choice([("[{}]", ","), (" [{}] ", " ,\n"), ("{}", "\n")])
        body = form.format(between.join(texts))
        if rng.random() < 0.5:
            at = rng.randrange(len(body))
            body = body[:at] + rng.choice(["", ",", "]", "[", "}", "\n", '"', "1"]) + body[at + 1 :]
        strict = EventParser(body.encode(), Limits())
        wanted = outcome(lambda: strict.parse_rest(UNMETERED) or strict.result())  # noqa: B023
        assert outcome(partial(parse_events, body.encode(), Limits())) == wanted
        kinds.append(type(wanted))
    assert 300 < kinds.count(str) < 1000


@pytest.mark.parametrize(
    "body",
    [b"{}\n" * 200_000 + b"x", b"[%bx]" % (b'{"l":[{},{},{}]},' * 40_000)],
    ids=["lines", "list"],
)
def test_a_long_body_is_parsed_in_small_steps_and_a_late_fault_does_not_start_it_again(body):
    parser, left = EventParser(body, Limits()), [len(body)]
    for _ in parser.parse_fast():
        left.append(parser.bytes_left)
    assert max(before - after for before, after in pairwise([*left, 0])) < 2 * events.PIECE_BYTES
    with pytest.raises(InvalidJson):
        parser.parse_rest(UNMETERED)
