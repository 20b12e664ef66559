from pubsub_proxy.matching.scaling import Scaler


def counts(total_loads):
    scaler, count, seen = Scaler(1, 3), 1, []
    for total in total_loads:
        count += scaler.step([min(1, total / count)] * count)
        seen.append(count)
    return seen


def test_it_grows_at_once_and_shrinks_slowly_within_its_bounds():
    assert counts([9] * 3 + [0] * 10) == [2, 3, 3, 3, 3, 2, 2, 2, 1, 1, 1, 1, 1]


def test_a_steady_load_gives_a_steady_count():
    for tenths in range(30):
        assert len(set(counts([tenths / 10] * 20)[2:])) == 1
