"""The broker's HTTP API, as generators of I/O steps (see `steps`).

Each operation is written once here. `Client` and `AsyncClient` expose it as a method, with the
same signature and docstring.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, TypeVar, cast
from urllib.parse import quote, urlencode

from pubsub_sgx._core import access_audit, codec, conditions, flat, partners
from pubsub_sgx._core.batch import EventBatch, split
from pubsub_sgx._core.queries import Query, time_text
from pubsub_sgx._core.retry import Backoff, logger, may_have_applied
from pubsub_sgx._core.steps import Answer, Clock, Failure, Request, Sleep, Steps
from pubsub_sgx._errors import InputError, PubSubError, RefusedError, UnavailableError
from pubsub_sgx._models import (
    Document,
    Erasure,
    Filter,
    Grant,
    IdWindow,
    Order,
    Partner,
    Policy,
    Receipt,
    Start,
    Subscription,
    Time,
)

_SUBSCRIPTIONS = "/v1/subscriptions"
_POLICIES = "/v1/policies"
_PARTNERS = "/v1/partners"
_BLOCKS = "/v1/blocks"
_ID_WINDOWS = "/v1/id-windows"
_AUDIT = "/v1/audit"
_CONSUMERS = "/v1/consumers"
_MATCHERS = "/v1/cluster/matchers"
# The broker answers a change of matchers once partitions have moved, or after this long.
_MOVE_S = 20
_OUTCOME_UNKNOWN = "outcome_unknown"

Groups = str | Iterable[str] | None
T = TypeVar("T")


class Pages(Generic[T]):
    """Fetches one of the API's paginated lists, a page at a time."""

    def __init__(self, call: Callable[[str, str], Steps[dict[str, Any]]], collection: str) -> None:
        self._call = call
        self._collection = self._target = collection
        self.has_more = True

    def fetch(self) -> Steps[list[T]]:
        answer = yield from self._call("GET", self._target)
        self.has_more = answer["next"] is not None
        separator = "&" if "?" in self._collection else "?"
        self._target = f"{self._collection}{separator}{urlencode({'after': answer['next']})}"
        return cast(list[T], answer["items"])


@dataclass(frozen=True)
class Api:
    """`proved` returns the facts of the latest attestation."""

    url: str
    anonymous: bool
    retry_for_s: float
    batch_bytes: int
    clock: Clock
    proved: Callable[[], dict[str, Any]]

    def publish(
        self,
        events: Document | Iterable[Document],
        *,
        to: Groups = None,
        idempotency_key: str | None = None,
        flatten: bool = False,
        id: str | None = None,  # noqa: A002
    ) -> Steps[Receipt]:
        """Store one event, or any number in order, and return once they are on disk.

        Many events go as several requests, each all or nothing; an error says how many were
        `stored`. With `to`, those groups get the events whole and no standing policy applies.
        Repeating a call with its `idempotency_key`, within 10 minutes, stores only what is missing.
        `flatten` sends {"a": {"b": 1}} as {"a_b": 1}, and refuses keys that would collide.
        `id` is a path. An event is skipped if this identity has lately sent its value there.
        """
        target = events_target(to, id)
        if isinstance(events, str | bytes) or not isinstance(events, Iterable):
            raise InputError(f"publish takes a dict or dicts, not {type(events).__name__}")
        many = [events] if isinstance(events, Mapping) else events
        stored, skipped, cursor = 0, 0, None
        try:
            for batch in split(many, self.batch_bytes, flat.encoder(flatten)):
                key = None if idempotency_key is None else _batch_key(idempotency_key, stored)
                receipt = yield from self.send_batch(batch, target, key)
                cursor = receipt.cursor or cursor
                skipped += receipt.skipped
                stored += len(batch.events)
        except Exception as error:
            if isinstance(error, PubSubError):
                error.stored = stored
            if stored:
                error.add_note(f"The first {stored} events were stored.")
            raise
        return Receipt(stored - skipped, cursor, skipped)

    def send_batch(self, batch: EventBatch, target: str, key: str | None = None) -> Steps[Receipt]:
        headers = {"Idempotency-Key": key or _new_id(), "Content-Type": "application/x-ndjson"}
        request = Request("POST", target, batch.body(), headers)
        answer = yield from self._exchange(request, events=len(batch.events))
        accepted, skipped = answer.get("accepted"), answer.get("skipped", 0)
        if not isinstance(skipped, int) or accepted != len(batch.events) - skipped:
            error = UnavailableError(f"{self.url} did not confirm the events; check the URL")
            error.in_doubt = len(batch.events)
            raise error
        return Receipt(answer["accepted"], answer["cursor"], skipped)

    def id_window(self) -> Steps[IdWindow]:
        """How many of the ids that this identity has published the broker remembers."""
        return cast(IdWindow, (yield from self._call("GET", "/v1/id-window")))

    def list_id_windows(self) -> Pages[IdWindow]:
        """The id windows of the org's identities, fetched a page at a time."""
        return Pages(self._call, _ID_WINDOWS)

    def delete_id_window(self, name: str) -> Steps[None]:
        """Forget the ids that an identity of the org has sent. Its repeats are stored again."""
        yield from self._call("DELETE", _item(_ID_WINDOWS, name))

    def search(
        self,
        filter: Filter = (),  # noqa: A002
        *,
        since: Time | None = None,
        until: Time | None = None,
        order: Order = "oldest",
        limit: int | None = None,
        delay_s: float = 0,
    ) -> Query:
        """The retained events that match, and were published from `since` and before `until`.

        It gives all of them, or the first `limit`. `delay_s` leaves out those that are more recent,
        so that policies with that delay count.
        """
        period = _given({"from": time_text(since, "since"), "until": time_text(until, "until")})
        body = {"filter": filter, "order": order, "delay_s": delay_s, **period}
        return Query(self._exchange, "/v1/events:search", body, limit)

    def latest(
        self,
        by: str,
        filter: Filter = (),  # noqa: A002
        *,
        having: Filter = (),
        limit: int | None = None,
        delay_s: float = 0,
    ) -> Query:
        """Of the retained events that match, the last for each publisher and value at `by`.

        Those that then fail `having` are left out. They come in log order, all as of one `cursor`.
        """
        body = {"by": by, "filter": filter, "having": having, "delay_s": delay_s}
        return Query(self._exchange, "/v1/events:latest", body, limit)

    def create_subscription(
        self,
        filter: Filter = (),  # noqa: A002
        *,
        start: Start = "now",
        ttl_s: float | None = None,
    ) -> Steps[Subscription]:
        """Subscribe under a new id. With `ttl_s`, it ends after so long without a stream."""
        body = codec.encode(_subscription(filter, start, ttl_s))
        if not self.anonymous:
            request = Request("PUT", _item(_SUBSCRIPTIONS, _new_id()), body)
            return cast(Subscription, (yield from self._exchange(request)))
        # The broker chooses the id for an anonymous caller, so a retry would make a second one.
        request = Request("POST", _SUBSCRIPTIONS, body)
        return cast(Subscription, (yield from self._exchange(request, repeatable=False)))

    def put_subscription(
        self,
        subscription_id: str,
        filter: Filter = (),  # noqa: A002
        *,
        start: Start = "now",
        ttl_s: float | None = None,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Subscription]:
        """Subscribe under this id, or give that subscription a new filter and keep its start.

        With `if_match`, only if that is still its `etag`; the result then has the new one. With
        `if_none_match="*"`, only if there is none yet.
        """
        stored = yield from self._put(
            _item(_SUBSCRIPTIONS, subscription_id),
            _subscription(filter, start, ttl_s),
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_subscription_as_sent,
        )
        return cast(Subscription, stored)

    def create_subscriptions(
        self, filters: Iterable[Filter] | Mapping[str, Filter]
    ) -> Steps[list[str]]:
        """Make many subscriptions, all or none, and return their ids. A mapping gives the ids.

        The broker's warnings go to the logger `pubsub_sgx`.
        """
        named = filters if isinstance(filters, Mapping) else {_new_id(): each for each in filters}
        if not named:
            return []
        body = {"subscriptions": [{"id": key, "filter": each} for key, each in named.items()]}
        answer = yield from self._call("POST", f"{_SUBSCRIPTIONS}:batch", body)
        for warning in answer.get("warnings", []):
            logger.warning("%s", warning["detail"])
        return cast(list[str], answer["ids"])

    def get_subscription(
        self, subscription_id: str, *, with_etag: bool = False
    ) -> Steps[Subscription]:
        """Read one of the caller's subscriptions."""
        target = _with_etag(_item(_SUBSCRIPTIONS, subscription_id), with_etag)
        return cast(Subscription, (yield from self._call("GET", target)))

    def delete_subscription(
        self, subscription_id: str, *, if_match: str | None = None
    ) -> Steps[None]:
        """Remove a subscription, which ends the streams that carry only it."""
        yield from self._delete(_item(_SUBSCRIPTIONS, subscription_id), if_match)

    def delete_consumer(self, consumer_id: str) -> Steps[None]:
        """Forget a consumer's position. The id is as `list_consumers` gives it."""
        yield from self._call("DELETE", _item(_CONSUMERS, consumer_id, slashes=True))

    def create_policy(self, policy: Document) -> Steps[Policy]:
        """Install a policy under a new id."""
        return (yield from self.put_policy(_new_id(), policy))

    def put_policy(
        self,
        policy_id: str,
        policy: Document,
        *,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Policy]:
        """Install or replace the org's policy of this id.

        With `if_match`, or an `etag` in the policy, only if that is still the stored one's; the
        result then has the new `etag`. With `if_none_match="*"`, only if there is none yet.
        """
        stored = yield from self._put(
            _item(_POLICIES, policy_id),
            policy,
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_policy_as_sent,
        )
        return cast(Policy, stored)

    def get_policy(self, policy_id: str, *, with_etag: bool = False) -> Steps[Policy]:
        """Read one of the org's policies. With its `etag`, it can be edited and put back safely."""
        target = _with_etag(_item(_POLICIES, policy_id), with_etag)
        return cast(Policy, (yield from self._call("GET", target)))

    def delete_policy(self, policy_id: str, *, if_match: str | None = None) -> Steps[None]:
        """Withdraw a policy. Nothing published after this returns is served under it."""
        yield from self._delete(_item(_POLICIES, policy_id), if_match)

    def put_partner(
        self,
        org: str,
        partner: Document,
        *,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Partner]:
        """Register a partner, or replace all its tags and values. What stays keeps its start.

        With `if_match`, or an `etag` in the entry, only if that is still the stored one's; the
        result then has the new `etag`. With `if_none_match="*"`, only if there is none yet.
        """
        stored = yield from self._put(
            _item(_PARTNERS, org),
            partner,
            conditions.condition_headers(if_match, if_none_match),
            partners.is_as_sent,
        )
        return cast(Partner, stored)

    def get_partner(self, org: str, *, with_etag: bool = False) -> Steps[Partner]:
        """Read a partner's entry. With its `etag`, it can be edited and put back safely."""
        target = _with_etag(_item(_PARTNERS, org), with_etag)
        return cast(Partner, (yield from self._call("GET", target)))

    def delete_partner(self, org: str, *, if_match: str | None = None) -> Steps[None]:
        """Take a partner out of the register, which also lifts its suspension."""
        yield from self._delete(_item(_PARTNERS, org), if_match)

    def add_to_partner(
        self,
        org: str,
        *,
        tags: partners.Tags = (),
        values: partners.Values = None,
        since: str = "now",
    ) -> Steps[Partner]:
        """Add tags and values, and keep the rest. An org that is not registered becomes so.

        What is new counts for events published from `since`: a time, "now" or "earliest".
        """
        items, start = partners.Items(tags, values), partners.since_field(since)
        return self._edit_partner(org, lambda old: {**items.added_to(old), **start}, creates=True)

    def remove_from_partner(
        self, org: str, *, tags: partners.Tags = (), values: partners.Values = None
    ) -> Steps[Partner]:
        """Remove those of these tags and values that the partner has, and keep the rest."""
        return self._edit_partner(org, partners.Items(tags, values).removed_from)

    def suspend_partner(self, org: str) -> Steps[Partner]:
        """Stop all events to and from an org, whatever the policies say. Its tags and values stay.

        An org that is not registered becomes so. Lift such a suspension with `delete_partner`:
        after `resume_partner`, policies for `partner:*` would cover it.
        """
        change = partial(partners.with_suspension, suspended=True)
        return self._edit_partner(org, change, creates=True)

    def resume_partner(self, org: str) -> Steps[Partner]:
        """Lift a suspension. The partner's tags and values stay."""
        return self._edit_partner(org, partial(partners.with_suspension, suspended=False))

    def erase(self, filter: Filter) -> Steps[Erasure]:  # noqa: A002
        """Hide for good the org's events so far that match. Needs the roles admin and grant.

        It is not retried once it may have arrived, since a repeat would also erase the events
        published in between. UnavailableError then has the code `outcome_unknown`.
        """
        request = Request("POST", "/v1/erasures", codec.encode({"filter": filter}))
        doubt = (
            "the erasure may or may not have been made, and a repeat would also erase later events;"
            " look for it among all the actions of the audit trail"
        )
        return cast(Erasure, (yield from self._exchange(request, repeatable=False, doubt=doubt)))

    def audit_access(
        self,
        filter: Filter = (),  # noqa: A002
        *,
        since: str | None = None,
        until: str | None = None,
    ) -> Steps[dict[str, Any]]:
        """Say who could have seen the org's retained events that match, and were published then.

        It fetches every page, and unites them. Needs the roles admin and grant.
        """
        body = _given({"filter": filter, "from": since, "until": until})
        route = f"{_AUDIT}:access"
        report = yield from self._call("POST", route, body)
        while (after := report.pop("next")) is not None:
            page = yield from self._call("POST", _with_query(route, after=after), body)
            report = access_audit.united(report, page)
        return report

    def block(self, name: str) -> Steps[None]:
        """Shut an identity of the caller's org out, open streams too."""
        yield from self._call("PUT", _item(_BLOCKS, name))

    def unblock(self, name: str) -> Steps[None]:
        """Lift a block. Only credentials issued after the block are admitted."""
        yield from self._call("DELETE", _item(_BLOCKS, name))

    def explain(
        self,
        filter: Filter,  # noqa: A002
        event: Document,
        *,
        subscriber: Document | None = None,
        policy: Document | None = None,
        delay_s: float | None = None,
    ) -> Steps[dict[str, Any]]:
        """Say why an event matches a filter or not and, given a subscriber, what it would see.

        `policy` is a draft, which counts as if it were saved, under its `id` if it has one.
        `delay_s` is what the subscriber's stream would ask for.
        """
        options = {"subscriber": subscriber, "policy": policy, "delay_s": delay_s}
        body = {"filter": filter, "event": event} | _given(options)
        return (yield from self._call("POST", "/v1/explain", body))

    def whoami(self) -> Steps[dict[str, Any]]:
        """The org, name, groups and roles that the broker reads from the credential."""
        return (yield from self._call("GET", "/v1/whoami"))

    def attestation(self) -> Steps[dict[str, Any]]:
        """Reach the broker now, and say what its latest attestation proved. Needs `attest`."""
        # Unlike /readyz, this answers while the broker has no matcher that it trusts.
        yield from self._call("GET", "/healthz")
        return self.proved()

    def wait_until_ready(self) -> Steps[None]:
        """Return once the broker can deliver. Raises UnavailableError after `retry_for_s`."""
        yield from self._call("GET", "/readyz")

    def cluster(self) -> Steps[dict[str, Any]]:
        """The broker's feature level, partitions and matchers. Needs the operator role."""
        return (yield from self._call("GET", "/v1/cluster"))

    def add_matcher(self, address: str | None = None) -> Steps[dict[str, Any]]:
        """Add the matcher at HOST:PORT or, with no address, have `serve` start one."""
        body = codec.encode({} if address is None else {"address": address})
        request = Request("POST", _MATCHERS, body, work_s=_MOVE_S)
        # With no address, a repeat would start a second one.
        return (yield from self._exchange(request, repeatable=address is not None))

    def drain_matcher(self, name: str) -> Steps[dict[str, Any]]:
        """Move a matcher's partitions to the others, and return once it holds none."""
        target = f"{_item(_MATCHERS, name)}/drain"
        return (yield from self._exchange(Request("POST", target, work_s=_MOVE_S)))

    def remove_matcher(self, name: str) -> Steps[None]:
        """Drain a matcher, and take it out of the cluster."""
        yield from self._exchange(Request("DELETE", _item(_MATCHERS, name), work_s=_MOVE_S))

    def rewind_time(self) -> Steps[dict[str, Any]]:
        """Set the log's time back to the present, and return it `before` and `after`.

        The broker refuses unless its clock agrees with this machine's. Needs the operator role.
        """
        now = datetime.now(UTC).isoformat()
        return (yield from self._call("POST", "/v1/cluster/time:rewind", {"now": now}))

    def raise_level(self, level: int) -> Steps[dict[str, Any]]:
        """Raise the log's feature level, and return it `before` and `after`.

        Proxies of a release below that level stop for good. Needs the operator role.
        """
        return (yield from self._call("POST", "/v1/cluster/level:raise", {"level": level}))

    def list_subscriptions(self, *, with_etag: bool = False) -> Pages[Subscription]:
        """The caller's subscriptions, fetched a page at a time."""
        return Pages(self._call, _with_etag(_SUBSCRIPTIONS, with_etag))

    def list_consumers(self) -> Pages[dict[str, Any]]:
        """The `id` and `cursor` of the caller's consumers, fetched a page at a time."""
        return Pages(self._call, _CONSUMERS)

    def list_policies(self, *, with_etag: bool = False, org: str | None = None) -> Pages[Policy]:
        """The org's policies, or those that can cover anyone in `org`, a page at a time."""
        return Pages(self._call, _with_query(_POLICIES, with_etag=with_etag, org=org))

    def list_partners(self, *, with_etag: bool = False) -> Pages[Partner]:
        """The org's register of partners, fetched a page at a time."""
        return Pages(self._call, _with_etag(_PARTNERS, with_etag))

    def list_grants(self) -> Pages[Grant]:
        """The policies that cover the caller and have a description, fetched a page at a time."""
        return Pages(self._call, "/v1/grants")

    def list_blocks(self) -> Pages[dict[str, Any]]:
        """The org's blocked identities, fetched a page at a time."""
        return Pages(self._call, _BLOCKS)

    def audit(self, *, all_actions: bool = False) -> Pages[dict[str, Any]]:
        """The org's policy changes and blocks, fetched a page at a time.

        `all_actions` adds the rest of the trail, such as changes of partners, and erasures.
        """
        return Pages(self._call, _with_query(_AUDIT, all=all_actions))

    def _call(self, method: str, target: str, body: object = None) -> Steps[dict[str, Any]]:
        return self._exchange(Request(method, target, None if body is None else codec.encode(body)))

    def _put(
        self,
        item: str,
        document: Document,
        headers: dict[str, str],
        is_as_sent: Callable[[dict[str, Any], Any], bool],
    ) -> Steps[dict[str, Any]]:
        """PUT a document, and find out what happened to a conditional write whose answer was lost.

        If such a write succeeded, its retry fails the precondition. So the item is then read, and
        the write counts as made if the item equals what was sent.
        """
        body = codec.encode(document)
        is_edit = "If-Match" in headers or (isinstance(document, Mapping) and "etag" in document)
        target = _with_etag(item, is_edit)
        try:
            return (yield from self._exchange(Request("PUT", target, body, headers)))
        except UnavailableError as error:
            if error.code != _OUTCOME_UNKNOWN:
                raise
            with suppress(PubSubError):
                stored = yield from self._call("GET", _with_etag(item, True))
                if is_as_sent(stored, codec.decode(body)):
                    # Putting back what is stored changes nothing, and gives the lost warnings.
                    return (yield from self._call("PUT", target, stored))
            raise

    def _edit_partner(
        self, org: str, change: Callable[[Document], Document], *, creates: bool = False
    ) -> Steps[Partner]:
        """Read, change and write an entry under its ETag, and start again if another edit won."""
        item = _with_etag(_item(_PARTNERS, org), True)
        backoff, deadline_s = Backoff(self.url, self.retry_for_s), self.clock() + self.retry_for_s
        while True:
            try:
                old: Document = yield from self._call("GET", item)
            except RefusedError as error:
                if not creates or error.status != HTTPStatus.NOT_FOUND:
                    raise
                old = partners.UNREGISTERED
            headers = {"If-Match": old["etag"]} if "etag" in old else {"If-None-Match": "*"}
            request = Request("PUT", item, codec.encode(change(old)), headers)
            try:
                return cast(Partner, (yield from self._exchange(request)))
            except RefusedError as error:
                if error.status != HTTPStatus.PRECONDITION_FAILED or self.clock() >= deadline_s:
                    raise
            except UnavailableError as error:
                # The write may have been made, and then undone on purpose by someone else. So it
                # is not made again, and counts only if its change is in what is stored now.
                if error.code == _OUTCOME_UNKNOWN:
                    with suppress(PubSubError):
                        stored = yield from self._call("GET", item)
                        if partners.is_as_sent(stored, change(stored)):
                            return cast(Partner, stored)
                raise
            yield Sleep(backoff.next_delay_s())

    def _delete(self, item: str, if_match: str | None) -> Steps[dict[str, Any]]:
        return self._exchange(Request("DELETE", item, None, conditions.condition_headers(if_match)))

    def _exchange(
        self, request: Request, *, repeatable: bool = True, events: int = 0, doubt: str = ""
    ) -> Steps[dict[str, Any]]:
        """Make a request until it is answered, refused, or out of time.

        If it fails and may have taken effect all the same, `doubt` makes that an `outcome_unknown`
        with this advice.
        """
        backoff = Backoff(self.url, self.retry_for_s)
        in_doubt = False
        try:
            while True:
                outcome: Answer | Failure = yield request
                if isinstance(outcome, Answer):
                    if HTTPStatus.OK <= outcome.status < HTTPStatus.MULTIPLE_CHOICES:
                        in_doubt = True
                        return self._document(outcome)
                    gone = request.method == "DELETE" and outcome.status == HTTPStatus.NOT_FOUND
                    if gone and in_doubt:
                        return {}  # The try whose answer was lost deleted it.
                    if outcome.status == HTTPStatus.PRECONDITION_FAILED and in_doubt:
                        raise UnavailableError(
                            "an answer was lost, and the item is no longer as it was read, so this "
                            "write may or may not have been made; read what is stored now",
                            _OUTCOME_UNKNOWN,
                        )
                in_doubt = in_doubt or may_have_applied(outcome)
                if in_doubt and not repeatable:
                    backoff.reset_deadline(retry_for_s=0)
                yield Sleep(backoff.pause_s(outcome, self.clock()))
        except PubSubError as error:
            if in_doubt and doubt:
                raise UnavailableError(f"{error}. So {doubt}", _OUTCOME_UNKNOWN) from None
            error.in_doubt = events if in_doubt else 0
            raise

    def _document(self, answer: Answer) -> dict[str, Any]:
        with suppress(ValueError):
            document = codec.decode(answer.body or b"{}")
            if isinstance(document, dict):
                return document
        raise UnavailableError(f"{self.url} does not answer as a broker does; check the URL")


def events_target(to: Groups, id_path: str | None = None) -> str:
    query = [] if to is None else [("to", each) for each in _groups(to)]
    if id_path is not None:
        if not isinstance(id_path, str) or not id_path:
            raise InputError('`id` must be the path of the field that holds the id, such as "seq"')
        query.append(("id", id_path))
    return "/v1/events?" + urlencode(query, errors="replace") if query else "/v1/events"


def _groups(to: str | Iterable[str]) -> list[str]:
    groups = [to] if isinstance(to, str) else list(to)
    # Sent with no `to`, the events would go to everyone whom a standing policy names.
    if not groups or not all(isinstance(group, str) and group for group in groups):
        raise InputError("`to` must name at least one group; leave it out to use standing policies")
    return groups


def _subscription(constraints: Filter, start: Start, ttl_s: float | None) -> Document:
    return {"filter": constraints, "start": start} | ({} if ttl_s is None else {"ttl_s": ttl_s})


def _item(collection: str, name: str, *, slashes: bool = False) -> str:
    if not isinstance(name, str) or not name or ("/" in name and not slashes):
        raise InputError("an id or name must be a string that is not empty and has no '/'")
    # httpx would resolve "." and ".." as steps in the path.
    return f"{collection}/{quote(name, safe='', errors='replace').replace('.', '%2E')}"


def _with_etag(target: str, is_wanted: bool) -> str:
    return _with_query(target, with_etag=bool(is_wanted))


def _with_query(target: str, **parameters: str | bool | None) -> str:
    """A parameter that is None or False is left out, since a broker may be too old to know it."""
    query = {
        name: "true" if value is True else value
        for name, value in _given(parameters).items()
        if value is not False
    }
    return f"{target}?{urlencode(query, errors='replace')}" if query else target


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _new_id() -> str:
    return secrets.token_hex(16)


def _batch_key(key: str, offset: int) -> str:
    """A key for the request that starts at this event, fit for a header whatever `key` holds."""
    return hashlib.sha256(f"{offset}:{key}".encode(errors="surrogatepass")).hexdigest()
