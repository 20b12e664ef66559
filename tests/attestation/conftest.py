import dcap_qvl
import pytest

from support import quotes


@pytest.fixture
def our_root(monkeypatch):
    monkeypatch.setattr(dcap_qvl, "verify", quotes.verify_under_our_root)
