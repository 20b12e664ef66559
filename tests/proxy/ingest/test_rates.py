from pubsub_proxy.ingest.rates import PublishRates


def test_a_rate_is_of_one_orgs_last_minute():
    rates = PublishRates()
    rates.add({"acme": (60, 600), "shop": (6, 6)}, 100.2)
    rates.add({"acme": (60, 600)}, 100.9)
    rates.add({"acme": (30, 60)}, 130)
    assert [rates.of(org, 159.9) for org in ("acme", "shop")] == [(2.5, 21), (0.1, 0.1)]
    assert [rates.of(org, 160) for org in ("acme", "shop")] == [(0.5, 1), (0, 0)]
    assert rates.of("acme", 190) == (0, 0)
