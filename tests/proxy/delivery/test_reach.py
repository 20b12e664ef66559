import pytest

from pubsub_proxy.delivery.reach import Reach
from pubsub_proxy.state.model import PartnerChanged, StoredPartner, StoredPolicy
from pubsub_schemas.link import Run

SHOP = {"*", "org:shop"}


def from_acme(to=None):
    return Run(1, 1, 0, "acme", "truck", to)


def test_a_policy_for_partners_reaches_only_orgs_in_the_register():
    reach, entry = Reach(), StoredPartner("shop", "{}", suspended=False)
    reach.add([("acme", StoredPolicy("p", "partner:acme/premium", "{}", since_given=False))])
    for old, new in (None, entry), (entry, None):
        reach.follow_partner(PartnerChanged("acme", "shop", old, new))
        assert reach.test_for(SHOP)(from_acme()) == (new is not None)


@pytest.mark.parametrize(("org", "partner"), [("acme", "shop"), ("shop", "acme")])
@pytest.mark.parametrize("to", [None, ["*"]])
def test_no_event_is_matched_for_streams_that_are_all_cut_off_from_it(org, partner, to):
    reach = Reach()
    reach.add([("acme", StoredPolicy("p", "*", "{}", since_given=False))])
    reach.add_partners([(org, StoredPartner(partner, "{}", suspended=True))])
    assert not reach.test_for(SHOP, ["shop"])(from_acme(to))
    assert reach.test_for(SHOP, ["shop", "port"])(from_acme(to))
