"""When the server's certificate is renewed."""

import time
from unittest import mock

import pytest
from cryptography import x509

from pubsub_proxy.identity.validity import Validity
from pubsub_proxy.keys.folder import Folder
from support.clock import DAY_S, YEAR_S

NOW_S = time.time() + 10 * YEAR_S  # So that a clock which is years behind is still plausible.


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    made.fill()
    return made


def certificate_at(folder, now_s, name="localhost"):
    with mock.patch("time.time", return_value=now_s):
        folder.server_certificate([name])
    return folder.current_server_certificate()


@pytest.mark.parametrize("jump_s", [220 * DAY_S, 30 * YEAR_S, -DAY_S, -300 * DAY_S, -5 * YEAR_S])
def test_after_a_jump_it_is_valid_again_and_has_all_its_names(folder, jump_s):
    first = certificate_at(folder, NOW_S, "other-proxy.example")
    assert certificate_at(folder, NOW_S + jump_s) != first
    healed = certificate_at(folder, NOW_S)
    assert Validity.of(healed).problem(NOW_S) is None
    names = healed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {each.value for each in names} == {"localhost", "other-proxy.example"}
    assert certificate_at(folder, NOW_S + 1) == healed


@pytest.mark.parametrize(
    "now_s", [NOW_S - 200, NOW_S + 200 * DAY_S, 0], ids=["skew", "age", "1970"]
)
def test_a_good_one_is_kept(folder, now_s):
    assert certificate_at(folder, NOW_S) == certificate_at(folder, now_s)
