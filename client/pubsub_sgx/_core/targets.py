"""The paths and query strings of requests."""

import secrets
from collections.abc import Iterable, Mapping
from urllib.parse import quote, urlencode

from pubsub_sgx._errors import InputError

SUBSCRIPTIONS = "/v1/subscriptions"
POLICIES = "/v1/policies"
PARTNERS = "/v1/partners"
INDEXES = "/v1/indexes"
WEBHOOKS = "/v1/webhooks"
BLOCKS = "/v1/blocks"
CREDENTIALS = "/v1/credentials"
ID_WINDOWS = "/v1/id-windows"
AUDIT = "/v1/audit"
CONSUMERS = "/v1/consumers"
MATCHERS = "/v1/cluster/matchers"
ORG_BLOCKS = "/v1/cluster/blocks"
USAGE = "/v1/usage"

Groups = str | Iterable[str] | None


def events_target(to: Groups, id_path: str | None = None, topic: str | None = None) -> str:
    query = [] if to is None else [("to", each) for each in _groups(to)]
    if id_path is not None:
        if not isinstance(id_path, str) or not id_path:
            raise InputError('`id` must be the path of the field that holds the id, such as "seq"')
        query.append(("id", id_path))
    if topic is not None:
        # Encoding would replace a lone surrogate, and so publish to another topic.
        if not isinstance(topic, str) or topic.encode(errors="replace").decode() != topic:
            raise InputError('`topic` must be valid text, such as "trucks/7/position"')
        query.append(("topic", topic))
    return "/v1/events?" + urlencode(query, errors="replace") if query else "/v1/events"


def _groups(to: str | Iterable[str]) -> list[str]:
    groups = [to] if isinstance(to, str) else list(to)
    # Sent with no `to`, the events would go to everyone whom a standing policy names.
    if not groups or not all(isinstance(group, str) and group for group in groups):
        raise InputError("`to` must name at least one group; leave it out to use standing policies")
    return groups


def new_id() -> str:
    return secrets.token_hex(16)


def item(collection: str, name: str, *, slashes: bool = False) -> str:
    if not isinstance(name, str) or not name or ("/" in name and not slashes):
        raise InputError("an id or name must be a string that is not empty and has no '/'")
    # httpx would resolve "." and ".." as steps in the path.
    return f"{collection}/{quote(name, safe='', errors='replace').replace('.', '%2E')}"


def with_etag(target: str, is_wanted: bool) -> str:
    return with_query(target, with_etag=bool(is_wanted))


def with_query(target: str, **parameters: str | bool | None) -> str:
    """A parameter that is None or False is left out, since a broker may be too old to know it."""
    query = {
        name: "true" if value is True else value
        for name, value in given(parameters).items()
        if value is not False
    }
    return f"{target}?{urlencode(query, errors='replace')}" if query else target


def given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
