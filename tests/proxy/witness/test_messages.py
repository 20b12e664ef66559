import pytest

from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.witness import messages
from pubsub_proxy.witness.codes import decode_code, encode_code
from pubsub_proxy.witness.enrolment import voucher_for_newcomer
from pubsub_proxy.witness.link import NoAnswer
from pubsub_proxy.witness.messages import EMPTY, BadMessage, Head, Voucher, new_epoch, public_key
from pubsub_proxy.witness.settings import WitnessSettings, parse_witnesses
from pubsub_schemas.errors import Invalid, InvalidSetting

BROKER, WITNESS = (messages.log_signer(LogKeys.generate()) for _ in range(2))
LOG, EPOCH = public_key(BROKER), new_epoch(EMPTY)
ENTRY = {"url": "ws://a:1", "key": "ab" * 32}


def voucher(number, epoch=EPOCH):
    return Voucher(epoch, EMPTY, Head(number, bytes([number]) * 32)).signed(BROKER)


def each_flipped(data):
    return (data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data)))


def test_an_answer_holds_for_its_own_request_alone_and_no_byte_of_it_can_change():
    request, other = (messages.encode_request(LOG, None) for _ in range(2))
    answer = messages.encode_answer(WITNESS, request, voucher(7))
    assert messages.decode_answer(answer, request, public_key(WITNESS)) == voucher(7)
    wrong = [(each, request) for each in (*each_flipped(answer), answer[:64], b"")]
    for arguments in [*wrong, (answer, other)]:
        with pytest.raises(BadMessage):
            messages.decode_answer(*arguments, public_key(WITNESS))


def test_no_byte_of_a_voucher_can_change():
    for altered in each_flipped(voucher(7).encode()):
        with pytest.raises(BadMessage, match="never signed"):
            Voucher.decode(altered, LOG)


def test_an_epochs_unsigned_first_voucher_replaces_none():
    assert not Voucher.first_of(EPOCH).supersedes(Voucher.first_of(EPOCH))
    assert not Voucher.first_of(new_epoch(voucher(9).head)).supersedes(voucher(7))


def test_a_rotation_keeps_the_logs_public_key():
    keys = LogKeys.generate()
    later = keys.rotated().without(1)
    assert public_key(messages.log_signer(later)) == public_key(messages.log_signer(keys))


def test_a_code_survives_mail_but_not_a_typing_error():
    code = encode_code(LOG, Voucher.first_of(EPOCH), [bytes(32), key := public_key(WITNESS)])
    mailed = f" {code[:70]}\r\n{code[70:]}\r\n"
    assert decode_code(mailed, key) == (LOG, Voucher.first_of(EPOCH))
    mistyped = code[:20] + ("A" if code[20] != "A" else "B") + code[21:]
    for wrong in ["", "é", "AAAAAA", code[:-5], mistyped]:
        with pytest.raises(Invalid, match="cut short or altered"):
            decode_code(wrong, key)


def test_a_newcomer_begins_at_the_latest_of_at_least_half_of_the_witnesses():
    none, elsewhere = NoAnswer(), voucher(9, new_epoch(EMPTY))
    assert voucher_for_newcomer([voucher(3), voucher(5), none]) == voucher(5)
    assert voucher_for_newcomer([voucher(3), none]) == voucher(3)
    assert voucher_for_newcomer([voucher(3), voucher(5), elsewhere, none]) == voucher(5)
    assert voucher_for_newcomer([voucher(3), none, none]) is None
    assert voucher_for_newcomer([voucher(3), elsewhere]) is None


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([ENTRY | {"url": "a:1"}], r"witnesses\[0\].url: .*ws://HOST:PORT"),
        ([ENTRY | {"url": "ws://a:port"}], r"witnesses\[0\].url"),
        ([ENTRY | {"url": "ws://ann:secret@a"}], r"witnesses\[0\].url"),
        ([{"url": "ws://a"}], r"witnesses\[0\].key"),
        ([ENTRY | {"key": "ab"}], "64 hex digits"),
        ([ENTRY | {"name": "a"}], r"witnesses\[0\].name: unknown"),
        ([ENTRY, {"url": "ws://b:1", "key": " " + "AB" * 32}], "would count as two"),
    ],
)
def test_a_bad_entry_is_named(entries, words):
    with pytest.raises(InvalidSetting, match=words):
        parse_witnesses(WitnessSettings(tuple(entries)))
