"""The broker's HTTP API, as generators of I/O steps (see `steps`).

Each operation is written once here. `Client` and `AsyncClient` expose it as a method, with the
same signature and docstring.
"""

from pubsub_sgx._core.api.admin import AdminApi
from pubsub_sgx._core.api.cluster import ClusterApi
from pubsub_sgx._core.api.publishing import PublishingApi
from pubsub_sgx._core.api.queries import QueryApi
from pubsub_sgx._core.api.sharing import SharingApi
from pubsub_sgx._core.api.subscribing import SubscribingApi
from pubsub_sgx._core.api.webhooks import WebhookApi


class Api(PublishingApi, QueryApi, SubscribingApi, SharingApi, AdminApi, ClusterApi, WebhookApi):
    """All of the operations."""
