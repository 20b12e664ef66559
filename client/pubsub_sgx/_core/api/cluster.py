"""The broker's health, and what its operator may do."""

from datetime import UTC, datetime
from typing import Any

from pubsub_sgx._core import codec, targets
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.steps import Request, Steps

# The broker answers a change of matchers once partitions have moved, or after this long.
_MOVE_S = 20


class ClusterApi(Exchanges):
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
