import pytest

from pubsub_schemas import link


@pytest.mark.parametrize(
    "answer",
    [
        link.Answer(0, [], []),
        link.Answer(
            3, [link.Hits(7, [0, 2], [link.WHOLE, 0], [b"a b", b"c"], [])], [b'{"x":"\\n"}']
        ),
        link.Answer(1, [link.Hits(7, [0], [0], [b"a"], [2**32])], [b"{}"], 0.5, ("a",), (8,)),
        link.Answer(
            2,
            [link.Hits(7, [0, 1], [link.WHOLE] * 2, [b"a", b"a"], [1, 2])],
            [],
            same=(link.SameHits([8, 9], [0, 1], [link.WHOLE] * 2, [b"b", b"c"]),),
            latest=(link.LatestKeys(7, [0, 1], [link.encode_keys(['"a\n', "1"]), b""]),),
        ),
    ],
)
def test_an_answer_survives_the_link(answer):
    frame = link.encode_answer(5, answer)
    assert len(frame) == link.PREFIX.size + sum(link.decode_prefix(frame[: link.PREFIX.size]))
    assert link.decode_answer(*link.decode_frame(frame)) == (5, answer)


def test_a_frame_is_bounded():
    with pytest.raises(link.LinkError, match="too large"):
        link.decode_prefix(b"GET / HT")


@pytest.mark.parametrize("head", [b"", b"\xff", b"[]", b'{"type":1}'])
def test_a_header_needs_a_type(head):
    with pytest.raises(link.LinkError):
        link.decode_header(head)
