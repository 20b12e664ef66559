"""Who may see an org's events: its policies and partners."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, cast

from pubsub_sgx._core import codec, conditions, partners, targets
from pubsub_sgx._core.exchanges import OUTCOME_UNKNOWN, Exchanges, Pages
from pubsub_sgx._core.retry import Backoff
from pubsub_sgx._core.steps import Request, Sleep, Steps
from pubsub_sgx._core.targets import new_id
from pubsub_sgx._errors import PubSubError, RefusedError, UnavailableError
from pubsub_sgx._models import (
    Document,
    Filter,
    Partner,
    Policy,
    Time,
)


class SharingApi(Exchanges):
    def create_policy(self, policy: Document) -> Steps[Policy]:
        """Install a policy under a new id."""
        return (yield from self.put_policy(new_id(), policy))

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

    def list_policies(self, *, with_etag: bool = False, org: str | None = None) -> Pages[Policy]:
        """The org's policies, or those that can cover anyone in `org`, a page at a time."""
        return Pages(self._call, targets.with_query(targets.POLICIES, with_etag=with_etag, org=org))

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

    def list_partners(self, *, with_etag: bool = False) -> Pages[Partner]:
        """The org's register of partners, fetched a page at a time."""
        return Pages(self._call, targets.with_etag(targets.PARTNERS, with_etag))

    def delete_partner(self, org: str, *, if_match: str | None = None) -> Steps[None]:
        """Take a partner out of the register, which also lifts its suspension."""
        yield from self._delete(targets.item(targets.PARTNERS, org), if_match)

    def add_to_partner(
        self,
        org: str,
        *,
        tags: partners.Tags = (),
        values: partners.Values = None,
        since: Time = "now",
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

        `"*"` stops the events from every org that is not registered, and none to them.
        """
        change = partial(partners.with_suspension, suspended=True)
        return self._edit_partner(org, change, creates=True)

    def resume_partner(self, org: str) -> Steps[Partner]:
        """Lift a suspension. The partner's tags and values stay."""
        return self._edit_partner(org, partial(partners.with_suspension, suspended=False))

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

    def _edit_partner(
        self, org: str, change: Callable[[Document], Document], *, creates: bool = False
    ) -> Steps[Partner]:
        """Read, change and write an entry under its ETag, and start again if another edit won."""
        item = targets.with_etag(targets.item(targets.PARTNERS, org), True)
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
                if error.code == OUTCOME_UNKNOWN:
                    with suppress(PubSubError):
                        stored = yield from self._call("GET", item)
                        if partners.is_as_sent(stored, change(stored)):
                            return cast(Partner, stored)
                raise
            yield Sleep(backoff.next_delay_s())
