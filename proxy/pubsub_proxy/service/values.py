"""Plain values from the layers below, which adapters need and may import only from here.

Nothing listed here reads or changes the broker's state, so none of it needs a role.
"""

from pubsub_proxy.log.cursors import CURSOR_CHARS
from pubsub_proxy.state.id_windows import WindowUsage
from pubsub_proxy.state.model import (
    LISTED_PREFIX,
    Action,
    AddressedEvents,
    AuditEntry,
    Block,
    MatcherState,
    OrgBlock,
    StoredPartner,
    StoredPolicy,
    Subscription,
)
from pubsub_proxy.state.preconditions import (
    ANY,
    Precondition,
    partner_etag,
    policy_etag,
    subscription_etag,
)
from pubsub_proxy.state.table import Item, Page, page_of

__all__ = [
    "ANY",
    "CURSOR_CHARS",
    "LISTED_PREFIX",
    "Action",
    "AddressedEvents",
    "AuditEntry",
    "Block",
    "Item",
    "MatcherState",
    "OrgBlock",
    "Page",
    "Precondition",
    "StoredPartner",
    "StoredPolicy",
    "Subscription",
    "WindowUsage",
    "page_of",
    "partner_etag",
    "policy_etag",
    "subscription_etag",
]
