"""An org's credentials, blocks, erasures, audits and usage."""

from collections.abc import Iterable
from typing import Any, cast

from pubsub_sgx._core import access_audit, codec, targets
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.queries import period
from pubsub_sgx._core.steps import Request, Steps
from pubsub_sgx._models import (
    Erasure,
    Filter,
    Time,
)


class AdminApi(Exchanges):
    def whoami(self) -> Steps[dict[str, Any]]:
        """The org, name, groups and roles that the broker reads from the credential."""
        return (yield from self._call("GET", "/v1/whoami"))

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

    def list_blocks(self) -> Pages[dict[str, Any]]:
        """The org's blocked identities, fetched a page at a time."""
        return Pages(self._call, targets.BLOCKS)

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

    def audit(self, *, all_actions: bool = False) -> Pages[dict[str, Any]]:
        """The org's policy changes and blocks, fetched a page at a time.

        `all_actions` adds the rest of the trail, such as changes of partners, and erasures.
        """
        return Pages(self._call, targets.with_query(targets.AUDIT, all=all_actions))

    def audit_access(
        self,
        filter: Filter = (),  # noqa: A002
        *,
        since: Time | None = None,
        until: Time | None = None,
    ) -> Steps[dict[str, Any]]:
        """Say who could have seen the org's retained events that match, and were published then.

        It fetches every page, and unites them. Needs the roles admin and grant.
        """
        body = {"filter": filter, **period(since, until)}
        route = f"{targets.AUDIT}:access"
        report = yield from self._call("POST", route, body)
        while (after := report.pop("next")) is not None:
            page = yield from self._call("POST", targets.with_query(route, after=after), body)
            report = access_audit.united(report, page)
        return report

    def usage(self) -> Steps[dict[str, Any]]:
        """The org's bytes, rates, quotas, `consumers` and `webhooks`. Needs the admin role."""
        report = yield from self._call("GET", targets.with_query(targets.USAGE, all="false"))
        after = report.pop("next")
        while after is not None:
            page = yield from self._call("GET", targets.with_query(targets.USAGE, after=after))
            report["consumers"] += page["consumers"]
            after = page["next"]
        return report


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
