"""Whom each end of the matcher link accepts, in handshakes that run in memory."""

import ssl
import time
from contextlib import suppress

import pytest

from pubsub_matcher import server
from pubsub_proxy.identity import authority
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.matching import link
from pubsub_schemas.link import MATCHER_NAME


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    own, foreign = (Folder(tmp_path_factory.mktemp("link") / "broker") for _ in range(2))
    own.fill()
    foreign.fill()
    return own, foreign


def shake_hands(proxy, matcher):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [
        proxy.wrap_bio(down, up, server_hostname=MATCHER_NAME),
        matcher.wrap_bio(up, down, server_side=True),
    ]
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[1].version()


def contexts(folder, proxy=None, matcher=None):
    return (
        link.tls_context(folder.link_trust, proxy or folder.link_proxy),
        server.tls_context(folder.link_trust, matcher or folder.link_matcher),
    )


def test_a_matcher_admits_only_its_own_proxy(folders):
    own, foreign = folders
    assert shake_hands(*contexts(own)) == "TLSv1.3"
    for certificate in (foreign.link_proxy, own.link_matcher):
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(*contexts(own, proxy=certificate))
    with pytest.raises(ssl.SSLError, match="did not return a certificate"):
        shake_hands(ssl.create_default_context(cafile=own.link_trust), contexts(own)[1])


def test_a_proxy_trusts_only_a_matchers_certificate_from_its_own_ca(folders, tmp_path):
    own, foreign = folders
    link_ca = authority.Certified.from_pem((own.keys / "link-ca.pem").read_bytes())
    misnamed = tmp_path / "misnamed.pem"
    misnamed.write_bytes(authority.sign_server(link_ca, ["localhost"], time.time(), 3600).pem())
    for certificate in (foreign.link_matcher, own.link_proxy, misnamed):
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(*contexts(own, matcher=certificate))


@pytest.mark.parametrize("old_end", [0, 1], ids=["proxy", "matcher"])
def test_neither_end_falls_back_on_tls_1_2(folders, old_end):
    ends = contexts(folders[0])
    ends[old_end].minimum_version = ends[old_end].maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLError, match="protocol"):
        shake_hands(*ends)
