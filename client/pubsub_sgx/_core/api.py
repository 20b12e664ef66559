"""The broker's HTTP API, as generators of I/O steps (see `steps`).

Each operation is written once here. `Client` and `AsyncClient` expose it as a method, with the
same signature and docstring.
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from pubsub_sgx._core import access_audit, codec, conditions, flat, partners, targets
from pubsub_sgx._core.batch import EventBatch, split
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.queries import Query, time_text
from pubsub_sgx._core.retry import logger
from pubsub_sgx._core.steps import Request, Steps
from pubsub_sgx._core.targets import Groups, events_target
from pubsub_sgx._core.webhooks import WebhookApi
from pubsub_sgx._errors import InputError, PubSubError, UnavailableError
from pubsub_sgx._models import (
    Document,
    Erasure,
    Filter,
    Grant,
    IdWindow,
    Index,
    Order,
    Partner,
    Policy,
    Receipt,
    Start,
    Subscription,
    Time,
)

# The broker answers a change of matchers once partitions have moved, or after this long.
_MOVE_S = 20


class Api(WebhookApi, Exchanges):
    def publish(
        self,
        events: Document | Iterable[Document],
        *,
        to: Groups = None,
        idempotency_key: str | None = None,
        flatten: bool = False,
        id: str | None = None,  # noqa: A002
        topic: str | None = None,
    ) -> Steps[Receipt]:
        """Store one event, or any number in order, and return once they are on disk.

        Many events go as several requests, each all or nothing; an error says how many were
        `stored`. With `to`, those groups get the events whole and no standing policy applies.
        Repeating a call with its `idempotency_key`, within 10 minutes, stores only what is missing.
        `flatten` sends {"a": {"b": 1}} as {"a_b": 1}, and refuses keys that would collide.
        `id` is a path. An event is skipped if this identity has lately sent its value there.
        `topic` is given to each of the events.
        """
        target = events_target(to, id, topic)
        if isinstance(events, str | bytes) or not isinstance(events, Iterable):
            raise InputError(f"publish takes a dict or dicts, not {type(events).__name__}")
        many = [events] if isinstance(events, Mapping) else events
        stored, skipped, cursor = 0, 0, None
        try:
            for batch in split(many, self.batch_bytes, flat.encoder(flatten), topic):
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

    def list_id_windows(self) -> Pages[IdWindow]:
        """The id windows of the org's identities, fetched a page at a time."""
        return Pages(self._call, targets.ID_WINDOWS)

    def delete_id_window(self, name: str) -> Steps[None]:
        """Forget the ids that an identity of the org has sent. Its repeats are stored again."""
        yield from self._call("DELETE", targets.item(targets.ID_WINDOWS, name))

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
        period = targets.given(
            {"from": time_text(since, "since"), "until": time_text(until, "until")}
        )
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

    def put_index(
        self,
        name: str,
        path: str | None = None,
        *,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Index]:
        """Index the org's events by the values at `path`, which defaults to the name.

        It returns at once, and the index is `ready` when it has the retained events too. With
        `if_match`, only if that is still its `etag`; with `if_none_match="*"`, only if it is new.
        """
        stored = yield from self._put(
            targets.item(targets.INDEXES, name),
            {"path": name if path is None else path},
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_index_as_sent,
        )
        return cast(Index, stored)

    def get_index(self, name: str, *, with_etag: bool = False) -> Steps[Index]:
        """Read one of the org's indexes, and whether it is `ready`."""
        target = targets.with_etag(targets.item(targets.INDEXES, name), with_etag)
        return cast(Index, (yield from self._call("GET", target)))

    def list_indexes(self, *, with_etag: bool = False) -> Pages[Index]:
        """The org's indexes, fetched a page at a time."""
        return Pages(self._call, targets.with_etag(targets.INDEXES, with_etag))

    def delete_index(self, name: str, *, if_match: str | None = None) -> Steps[None]:
        """Remove an index. Queries give the same answers without it, but read more of the log."""
        yield from self._delete(targets.item(targets.INDEXES, name), if_match)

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
            request = Request("PUT", targets.item(targets.SUBSCRIPTIONS, _new_id()), body)
            return cast(Subscription, (yield from self._exchange(request)))
        # The broker chooses the id for an anonymous caller, so a retry would make a second one.
        request = Request("POST", targets.SUBSCRIPTIONS, body)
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
            targets.item(targets.SUBSCRIPTIONS, subscription_id),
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
        answer = yield from self._call("POST", f"{targets.SUBSCRIPTIONS}:batch", body)
        for warning in answer.get("warnings", []):
            logger.warning("%s", warning["detail"])
        return cast(list[str], answer["ids"])

    def get_subscription(
        self, subscription_id: str, *, with_etag: bool = False
    ) -> Steps[Subscription]:
        """Read one of the caller's subscriptions."""
        target = targets.with_etag(targets.item(targets.SUBSCRIPTIONS, subscription_id), with_etag)
        return cast(Subscription, (yield from self._call("GET", target)))

    def delete_subscription(
        self, subscription_id: str, *, if_match: str | None = None
    ) -> Steps[None]:
        """Remove a subscription, which ends the streams that carry only it."""
        yield from self._delete(targets.item(targets.SUBSCRIPTIONS, subscription_id), if_match)

    def delete_consumer(self, consumer_id: str) -> Steps[None]:
        """Forget a consumer's position. The id is as `list_consumers` gives it."""
        yield from self._call("DELETE", targets.item(targets.CONSUMERS, consumer_id, slashes=True))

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
            targets.item(targets.POLICIES, policy_id),
            policy,
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_policy_as_sent,
        )
        return cast(Policy, stored)

    def get_policy(self, policy_id: str, *, with_etag: bool = False) -> Steps[Policy]:
        """Read one of the org's policies. With its `etag`, it can be edited and put back safely."""
        target = targets.with_etag(targets.item(targets.POLICIES, policy_id), with_etag)
        return cast(Policy, (yield from self._call("GET", target)))

    def delete_policy(self, policy_id: str, *, if_match: str | None = None) -> Steps[None]:
        """Withdraw a policy. Nothing published after this returns is served under it."""
        yield from self._delete(targets.item(targets.POLICIES, policy_id), if_match)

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
            targets.item(targets.PARTNERS, org),
            partner,
            conditions.condition_headers(if_match, if_none_match),
            partners.is_as_sent,
        )
        return cast(Partner, stored)

    def get_partner(self, org: str, *, with_etag: bool = False) -> Steps[Partner]:
        """Read a partner's entry. With its `etag`, it can be edited and put back safely."""
        target = targets.with_etag(targets.item(targets.PARTNERS, org), with_etag)
        return cast(Partner, (yield from self._call("GET", target)))

    def delete_partner(self, org: str, *, if_match: str | None = None) -> Steps[None]:
        """Take a partner out of the register, which also lifts its suspension."""
        yield from self._delete(targets.item(targets.PARTNERS, org), if_match)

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
        body = targets.given({"filter": filter, "from": since, "until": until})
        route = f"{targets.AUDIT}:access"
        report = yield from self._call("POST", route, body)
        while (after := report.pop("next")) is not None:
            page = yield from self._call("POST", targets.with_query(route, after=after), body)
            report = access_audit.united(report, page)
        return report

    def invite(
        self,
        name: str,
        *,
        org: str | None = None,
        groups: str | Iterable[str] = (),
        roles: str | Iterable[str] | None = None,
        valid_for_s: int | None = None,
        expires_in_s: int | None = None,
    ) -> Steps[dict[str, Any]]:
        """Make a one-time `code` for `pubsub_sgx.join`. Needs the admin and grant roles.

        It can give only the caller's own org, groups and roles; the default roles are publish and
        subscribe. The certificate lasts `valid_for_s`, and the code `expires_in_s`.
        """
        terms = {"org": org, "valid_for_s": valid_for_s, "expires_in_s": expires_in_s}
        rights = {"groups": _names(groups), "roles": None if roles is None else _names(roles)}
        body = targets.given({"name": name, **rights, **terms})
        return (yield from self._call("POST", "/v1/invitations", body))

    def request_certificate(
        self, csr: str, *, invitation: str | None = None
    ) -> Steps[dict[str, Any]]:
        """Get a `certificate` for the key in a CSR, by invitation or as a renewal of the caller's.

        `pubsub_sgx.join` and `pubsub_sgx.renew` also make the key, and write the file.
        """
        body = targets.given({"csr": csr, "invitation": invitation})
        return (yield from self._call("POST", targets.CREDENTIALS, body))

    def list_credentials(self) -> Pages[dict[str, Any]]:
        """The certificates that the org got or renewed through the broker, a page at a time."""
        return Pages(self._call, targets.CREDENTIALS)

    def revoke_credential(self, credential_id: str) -> Steps[None]:
        """Refuse one credential of the org for good, with its renewals, and close its streams."""
        # A repeat gets 204. So a 404 always means a wrong id, even after an answer that was lost.
        request = Request("DELETE", targets.item(targets.CREDENTIALS, credential_id))
        yield from self._exchange(request, is_gone_when_done=False)

    def block(self, name: str) -> Steps[None]:
        """Shut an identity of the caller's org out, open streams too."""
        yield from self._call("PUT", targets.item(targets.BLOCKS, name))

    def unblock(self, name: str) -> Steps[None]:
        """Lift a block. Only credentials issued after the block are admitted."""
        yield from self._call("DELETE", targets.item(targets.BLOCKS, name))

    def explain(
        self,
        filter: Filter,  # noqa: A002
        event: Document,
        *,
        subscriber: Document | None = None,
        policy: Document | None = None,
        delay_s: float | None = None,
        topic: str | None = None,
    ) -> Steps[dict[str, Any]]:
        """Say why an event matches a filter or not and, given a subscriber, what it would see.

        `policy` is a draft, which counts as if it were saved, under its `id` if it has one.
        `delay_s` is what the subscriber's stream would ask for. `topic` is the event's.
        """
        options = {"subscriber": subscriber, "policy": policy, "delay_s": delay_s, "topic": topic}
        body = {"filter": filter, "event": event} | targets.given(options)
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
        request = Request("POST", targets.MATCHERS, body, work_s=_MOVE_S)
        # With no address, a repeat would start a second one.
        return (yield from self._exchange(request, repeatable=address is not None))

    def drain_matcher(self, name: str) -> Steps[dict[str, Any]]:
        """Move a matcher's partitions to the others, and return once it holds none."""
        target = f"{targets.item(targets.MATCHERS, name)}/drain"
        return (yield from self._exchange(Request("POST", target, work_s=_MOVE_S)))

    def remove_matcher(self, name: str) -> Steps[None]:
        """Drain a matcher, and take it out of the cluster."""
        yield from self._exchange(
            Request("DELETE", targets.item(targets.MATCHERS, name), work_s=_MOVE_S)
        )

    def block_org(self, org: str) -> Steps[None]:
        """Shut a whole org out, and withhold its events from others. Needs the operator role."""
        yield from self._call("PUT", targets.item(targets.ORG_BLOCKS, org))

    def unblock_org(self, org: str) -> Steps[None]:
        """Let an org back in, with the credentials and policies that it had."""
        yield from self._call("DELETE", targets.item(targets.ORG_BLOCKS, org))

    def list_org_blocks(self) -> Pages[dict[str, Any]]:
        """The blocked orgs, fetched a page at a time. Needs the operator role."""
        return Pages(self._call, targets.ORG_BLOCKS)

    def usage(self) -> Steps[dict[str, Any]]:
        """The org's bytes, rates, quotas, `consumers` and `webhooks`. Needs the admin role."""
        report = yield from self._call("GET", targets.with_query(targets.USAGE, all="false"))
        after = report.pop("next")
        while after is not None:
            page = yield from self._call("GET", targets.with_query(targets.USAGE, after=after))
            report["consumers"] += page["consumers"]
            after = page["next"]
        return report

    def list_org_usage(self) -> Pages[dict[str, Any]]:
        """Each org's totals, fetched a page at a time. Needs the operator role."""
        return Pages(self._call, targets.with_query(targets.USAGE, all=True))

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
        return Pages(self._call, targets.with_etag(targets.SUBSCRIPTIONS, with_etag))

    def list_consumers(self) -> Pages[dict[str, Any]]:
        """The `id` and `cursor` of the caller's consumers, fetched a page at a time."""
        return Pages(self._call, targets.CONSUMERS)

    def list_policies(self, *, with_etag: bool = False, org: str | None = None) -> Pages[Policy]:
        """The org's policies, or those that can cover anyone in `org`, a page at a time."""
        return Pages(self._call, targets.with_query(targets.POLICIES, with_etag=with_etag, org=org))

    def list_partners(self, *, with_etag: bool = False) -> Pages[Partner]:
        """The org's register of partners, fetched a page at a time."""
        return Pages(self._call, targets.with_etag(targets.PARTNERS, with_etag))

    def list_grants(self) -> Pages[Grant]:
        """The policies that cover the caller and have a description, fetched a page at a time."""
        return Pages(self._call, "/v1/grants")

    def list_blocks(self) -> Pages[dict[str, Any]]:
        """The org's blocked identities, fetched a page at a time."""
        return Pages(self._call, targets.BLOCKS)

    def audit(self, *, all_actions: bool = False) -> Pages[dict[str, Any]]:
        """The org's policy changes and blocks, fetched a page at a time.

        `all_actions` adds the rest of the trail, such as changes of partners, and erasures.
        """
        return Pages(self._call, targets.with_query(targets.AUDIT, all=all_actions))


def _subscription(constraints: Filter, start: Start, ttl_s: float | None) -> Document:
    return {"filter": constraints, "start": start} | ({} if ttl_s is None else {"ttl_s": ttl_s})


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _new_id() -> str:
    return secrets.token_hex(16)


def _batch_key(key: str, offset: int) -> str:
    """A key for the request that starts at this event, fit for a header whatever `key` holds."""
    return hashlib.sha256(f"{offset}:{key}".encode(errors="surrogatepass")).hexdigest()
