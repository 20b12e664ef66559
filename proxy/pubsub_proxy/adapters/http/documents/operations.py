"""Every route of the API, for OpenAPI. A test checks this list against the routes being served."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pubsub_proxy.adapters.http.documents.shapes import (
    COUNT,
    CREDENTIAL_ID,
    CURSOR,
    FLAG,
    ID,
    STREAM_QUERY,
    TEXT,
    TIME,
    WARNINGS,
    list_of,
    page_of,
    record,
    ref,
    text_like,
)
from pubsub_proxy.service.values import LISTED_PREFIX
from pubsub_schemas.identity import NAME_BYTES_MAX, ROLES
from pubsub_schemas.invitations import LIFETIME_MAX_S, TERM_MAX_S
from pubsub_schemas.json_schemas import Schema
from pubsub_schemas.requests import ID_GRAMMAR

Parameters = Mapping[str, tuple[Schema, str]]  # By name: a schema and a description.

PUBLIC, ANYONE = "public", "anyone"
_NONE: Parameters = {}


class Operation(NamedTuple):
    request_line: str  # The method and the path.
    name: str
    needs: str  # A role, PUBLIC, or ANYONE with a credential.
    summary: str
    answer: Schema | None = None
    statuses: tuple[int, ...] = (200,)  # Besides the refusals that all routes share.
    body: Schema | None = None
    query: Parameters = _NONE
    headers: Parameters = _NONE
    or_anonymous: bool = False
    media_type: str = "application/json"
    gives_etag: bool = False
    also_needs: str | None = None  # A second role.
    or_invitation: bool = False
    or_needs: str | None = None  # A role that will do in place of the first.


_NAME = rf"[^/:*\x00-\x1f\x7f-\x9f]{{1,{NAME_BYTES_MAX}}}"
_GROUP = text_like(rf"(?:partner:)?\*|(?:org:|partner:|\*/|(?:user:)?{_NAME}/)?{_NAME}")

PATH_PARAMETERS: Parameters = {
    "subscription_id": (ID, "Among the caller's own"),
    "policy_id": (text_like(f"(?:{LISTED_PREFIX})?{ID_GRAMMAR}"), "Among the org's own"),
    "webhook_id": (ID, "Among the caller's own"),
    "index_name": (ID, "Among the org's own"),
    "consumer": ({"type": "string", "minLength": 1}, "Its name, or `NAME:I/N:PATH` for a shard"),
    "name": (text_like(_NAME), "An identity of the caller's org"),
    "org": (text_like(rf"(?:\*|{_NAME})"), "Another org, or `*` for all that have no entry"),
    "tenant": (text_like(_NAME), "Any org, the caller's own included"),
    "credential_id": (CREDENTIAL_ID, "Of a credential of the caller's org"),
    "matcher": ({"type": "string", "minLength": 1}, "Its `name` in `GET /v1/cluster`"),
}

_PAGING: Parameters = {
    "after": (TEXT, "The last page's `next`"),
    "limit": ({"type": "integer", "minimum": 1}, "Items wanted. A page has 1,000 at most"),
}
_PUBLISH_HEADERS: Parameters = {
    "Idempotency-Key": (
        {"type": "string", "minLength": 1, "maxLength": 255},
        "A repeat with the same key and body stores nothing, and gets the first answer",
    )
}
_WITH_ETAG: Parameters = {"with_etag": (FLAG, "Give each item its ETag, as the field `etag`")}
_CONDITIONS: Parameters = {
    "If-Match": (TEXT, "Only if the item's ETag is among these or, with `*`, if it exists"),
    "If-None-Match": (TEXT, "With `*`, only if the item does not exist. Also takes ETags"),
}
_RECORD: Schema = {"type": "integer", "minimum": 1, "exclusiveMaximum": 10**18}
_PART = text_like(r"[0-9a-f]+\.[1-9][0-9]{0,8}")
_BLOBS = list_of({**TEXT, "contentEncoding": "base64"})
_ADDRESS = {
    **record({"address": {**TEXT, "description": "HOST:PORT"}}),
    "additionalProperties": False,
}
_NOW = {
    **record(now={**TEXT, "description": "The present time by the caller's clock, in ISO 8601"}),
    "additionalProperties": False,
}
_LEVEL = {**record(level={"type": "integer", "minimum": 1}), "additionalProperties": False}
_INVITATION = {
    **record(
        {
            "org": {**text_like(_NAME), "description": "It must be the caller's own"},
            "groups": list_of(text_like(_NAME)),
            "roles": {**list_of({"enum": sorted(ROLES)}), "default": ["publish", "subscribe"]},
            "valid_for_s": {"type": "integer", "minimum": 1, "maximum": TERM_MAX_S},
            "expires_in_s": {"type": "integer", "minimum": 1, "maximum": LIFETIME_MAX_S},
        },
        name=text_like(_NAME),
    ),
    "additionalProperties": False,
}
_ENROLMENT = {
    **record(
        {"invitation": {**TEXT, "description": "A code. It takes the place of a credential"}},
        csr={**TEXT, "description": "A signing request in PEM, of which only the key counts"},
    ),
    "additionalProperties": False,
}
_STATUS = record(status=TEXT)
_READINESS = record({"problems": list_of(TEXT)}, status={"enum": ["ready", "degraded"]})
_DOCUMENT: Schema = {"type": "object"}
_DELETED, _CREATED, _PUT, _FOUND = (204, 404), (201,), (200, 201), (200, 404)
_SUBSCRIPTION, _POLICY = "/v1/subscriptions/{subscription_id}", "/v1/policies/{policy_id}"
_PARTNER, _MATCHER = "/v1/partners/{org}", "/v1/cluster/matchers/{matcher}"
_INDEX, _WEBHOOK = "/v1/indexes/{index_name}", "/v1/webhooks/{webhook_id}"


def _conditional(operation: Operation, *, gives_item: bool = True) -> Operation:
    """Adds the headers, statuses and query parameter of a route whose item has an ETag."""
    not_modified = (304,) if operation.request_line.startswith("GET") else ()
    return operation._replace(
        statuses=(*operation.statuses, *not_modified, 412),
        headers=_CONDITIONS,
        query=_WITH_ETAG if gives_item else _NONE,
        gives_etag=gives_item,
    )


# fmt: off
OPERATIONS = (
    Operation("POST /v1/events", "publish", "publish",
              "Store events, all or none", ref("Accepted"), (200, 409, 422), ref("EventsRequest"),
              {"to": (list_of(_GROUP), "Only these groups get them, whole. Needs `grant`"),
               "id": (TEXT, "A path. Skips events whose value there the caller has sent before"),
               "topic": (TEXT, "The topic of each of the events")},
              _PUBLISH_HEADERS),
    Operation("POST /v1/events:search", "search", "subscribe",
              "List the retained events that match", ref("SearchPage"), (200, 409),
              ref("SearchRequest")),
    Operation("POST /v1/events:latest", "latest", "subscribe",
              "List the last retained event of each key", ref("LatestPage"), (200, 409),
              ref("LatestRequest")),
    Operation("GET /v1/id-windows", "listIdWindows", "admin",
              "List the org's id windows", page_of(ref("IdWindow")), query=_PAGING),
    Operation("DELETE /v1/id-windows/{name}", "deleteIdWindow", "admin",
              "Forget the ids that an identity has sent", statuses=_DELETED),
    Operation("GET /v1/stream", "openStream", "subscribe",
              "Stream events, as server-sent events or a websocket; see /asyncapi.json",
              TEXT, (200, 404, 409), query=STREAM_QUERY,
              headers={"Last-Event-ID": (CURSOR, "Goes before `after`")},
              or_anonymous=True, media_type="text/event-stream"),
    Operation("POST /v1/tickets", "createTicket", "subscribe",
              "Get a ticket that opens streams for 30 s", record(ticket=TEXT)),

    _conditional(Operation(
        "POST /v1/subscriptions", "createSubscription", "subscribe",
        "Create a subscription under a random id", ref("Subscription"), (*_CREATED, 409),
        ref("SubscriptionRequest"), or_anonymous=True)),
    _conditional(Operation(
        "POST /v1/subscriptions:batch", "putSubscriptions", "subscribe",
        "Create or replace subscriptions, all or none", record(WARNINGS, ids=list_of(ID)),
        (*_CREATED, 409), ref("SubscriptionBatchRequest")), gives_item=False),
    Operation("GET /v1/subscriptions", "listSubscriptions", "subscribe",
              "List the caller's subscriptions", page_of(ref("Subscription")),
              query={**_PAGING, **_WITH_ETAG}),
    _conditional(Operation(
        f"PUT {_SUBSCRIPTION}", "putSubscription", "subscribe",
        "Create or replace a subscription", ref("Subscription"), (*_PUT, 409),
        ref("SubscriptionRequest"))),
    _conditional(Operation(
        f"GET {_SUBSCRIPTION}", "getSubscription", "subscribe",
        "Read a subscription", ref("Subscription"), _FOUND, or_anonymous=True)),
    _conditional(Operation(
        f"DELETE {_SUBSCRIPTION}", "deleteSubscription", "subscribe",
        "Delete a subscription", statuses=_DELETED, or_anonymous=True), gives_item=False),

    Operation("GET /v1/consumers", "listConsumers", "subscribe",
              "List the positions kept for the caller", page_of(ref("Consumer")), query=_PAGING),
    Operation("DELETE /v1/consumers/{consumer}", "deleteConsumer", "subscribe",
              "Forget a consumer's position", statuses=_DELETED),

    Operation("GET /v1/webhooks", "listWebhooks", "subscribe",
              "List the caller's webhooks", page_of(ref("Webhook")),
              query={**_PAGING, **_WITH_ETAG}),
    _conditional(Operation(
        f"PUT {_WEBHOOK}", "putWebhook", "subscribe",
        "Have the broker POST the caller's events to a URL", ref("Webhook"), (*_PUT, 404, 409),
        ref("WebhookRequest"))),
    _conditional(Operation(
        f"GET {_WEBHOOK}", "getWebhook", "subscribe",
        "Read a webhook, and how far it has got", ref("Webhook"), _FOUND)),
    _conditional(Operation(
        f"DELETE {_WEBHOOK}", "deleteWebhook", "subscribe", "Delete a webhook", statuses=_DELETED),
        gives_item=False),

    _conditional(Operation(
        "POST /v1/policies", "createPolicy", "grant",
        "Create a policy under a random id", ref("Policy"), (*_CREATED, 409),
        ref("PolicyRequest"))),
    Operation("GET /v1/policies", "listPolicies", "grant",
              "List the org's policies", page_of(ref("Policy")),
              query={**_PAGING, **_WITH_ETAG,
                     "org": (text_like(_NAME), "Only those whose group can include its members")}),
    _conditional(Operation(
        f"PUT {_POLICY}", "putPolicy", "grant",
        "Create or replace a policy", ref("Policy"), (*_PUT, 409), ref("PolicyRequest"))),
    _conditional(Operation(
        f"GET {_POLICY}", "getPolicy", "grant", "Read a policy", ref("Policy"), _FOUND)),
    _conditional(Operation(
        f"DELETE {_POLICY}", "deletePolicy", "grant", "Delete a policy", statuses=_DELETED),
        gives_item=False),
    Operation("POST /v1/explain", "explain", ANYONE,
              "Say why a filter matches or not and, with `grant`, what a partner would get",
              ref("Explanation"), body=ref("ExplainRequest")),
    Operation("GET /v1/grants", "listGrants", "subscribe",
              "List the described policies whose group includes the caller",
              page_of(ref("Grant")), query=_PAGING),

    Operation("GET /v1/partners", "listPartners", "grant",
              "List the org's partners", page_of(ref("Partner")), query={**_PAGING, **_WITH_ETAG}),
    _conditional(Operation(
        f"PUT {_PARTNER}", "putPartner", "grant",
        "Register a partner, or replace its tags and values", ref("Partner"), (*_PUT, 409),
        ref("PartnerRequest"))),
    _conditional(Operation(
        f"GET {_PARTNER}", "getPartner", "grant", "Read a partner", ref("Partner"), _FOUND)),
    _conditional(Operation(
        f"DELETE {_PARTNER}", "deletePartner", "grant",
        "Delete a partner, which lifts its suspension", statuses=_DELETED), gives_item=False),

    Operation("GET /v1/indexes", "listIndexes", "grant",
              "List the org's indexes", page_of(ref("Index")), query={**_PAGING, **_WITH_ETAG}),
    _conditional(Operation(
        f"PUT {_INDEX}", "putIndex", "grant",
        "Index the org's events by the values at a path, retained ones too", ref("Index"),
        (*_PUT, 409), ref("IndexRequest"))),
    _conditional(Operation(
        f"GET {_INDEX}", "getIndex", "grant",
        "Read an index, and whether it is ready", ref("Index"), _FOUND)),
    _conditional(Operation(
        f"DELETE {_INDEX}", "deleteIndex", "grant", "Delete an index", statuses=_DELETED),
        gives_item=False),

    Operation("POST /v1/invitations", "invite", "admin",
              "Make a one-time code with which someone can join the org", ref("Invitation"),
              (*_CREATED, 409), _INVITATION, also_needs="grant"),
    Operation("POST /v1/credentials", "requestCertificate", ANYONE,
              "Get a certificate for an invitation, or renew the caller's", ref("Enrolment"),
              (*_CREATED, 409), _ENROLMENT, or_invitation=True),
    Operation("GET /v1/credentials", "listCredentials", "admin",
              "List the certificates that the org has got or renewed through the broker",
              page_of(ref("Credential")), query=_PAGING),
    Operation("DELETE /v1/credentials/{credential_id}", "revokeCredential", "admin",
              "Refuse one credential for good, and close its streams", statuses=(*_DELETED, 409)),

    Operation("PUT /v1/blocks/{name}", "block", "admin",
              "Shut an identity out, and close its streams", ref("Block"), _PUT),
    Operation("DELETE /v1/blocks/{name}", "unblock", "admin",
              "Admit the credentials issued since the block", statuses=_DELETED),
    Operation("GET /v1/blocks", "listBlocks", "admin",
              "List the org's blocks", page_of(ref("Block")), query=_PAGING),
    Operation("GET /v1/audit", "listAudit", "admin",
              "List the org's changes, oldest first", page_of(ref("AuditEntry")),
              query={**_PAGING, "all": (FLAG, "List partners, erasures and uses of `to` too")}),
    Operation("POST /v1/audit:access", "auditAccess", "admin",
              "Say who could have seen the org's retained events that match", ref("AccessAudit"),
              (200, 409), ref("AccessAuditRequest"), {"after": _PAGING["after"]},
              also_needs="grant"),
    Operation("POST /v1/erasures", "erase", "admin",
              "Hide the org's events so far that match, from everyone and for good",
              ref("Erasure"), (*_CREATED, 409), ref("ErasureRequest"), also_needs="grant"),

    Operation("GET /v1/cluster", "getCluster", "operator", "List the matchers", ref("Cluster")),
    Operation("POST /v1/cluster/matchers", "addMatcher", "operator",
              "Add a matcher or, with no address, start one", ref("Matcher"), _CREATED, _ADDRESS),
    Operation(f"POST {_MATCHER}/drain", "drainMatcher", "operator",
              "Move a matcher's partitions to the others", ref("Matcher"), (*_FOUND, 409)),
    Operation(f"DELETE {_MATCHER}", "removeMatcher", "operator",
              "Drain a matcher, and remove it", statuses=(*_DELETED, 409)),
    Operation("PUT /v1/cluster/blocks/{tenant}", "blockOrg", "operator",
              "Shut a whole org out, and withhold its events", ref("OrgBlock"), _PUT),
    Operation("DELETE /v1/cluster/blocks/{tenant}", "unblockOrg", "operator",
              "Let an org back in", statuses=_DELETED),
    Operation("GET /v1/cluster/blocks", "listOrgBlocks", "operator",
              "List the blocked orgs", page_of(ref("OrgBlock")), query=_PAGING),
    Operation("GET /v1/usage", "getUsage", "admin",
              "Give the org's usage and consumers or, to the operator, each org's totals",
              {"anyOf": [ref("Usage"), page_of(ref("OrgTotals"))]},
              query={**_PAGING, "all": (FLAG, "Each org's totals, even for an admin")},
              or_needs="operator"),
    Operation("POST /v1/cluster/time:rewind", "rewindTime", "operator",
              "Set the log's time back to the present, if it is ahead",
              record(before=TIME, after=TIME), (200, 409), _NOW),
    Operation("POST /v1/cluster/level:raise", "raiseLevel", "operator",
              "Raise the log's feature level, once every proxy is upgraded",
              record(before=COUNT, after=COUNT), (200, 409), _LEVEL),
    Operation("GET /v1/log", "getLog", "operator",
              "Give the log's id and its last record's number", record(id=TEXT, last=COUNT)),
    Operation("GET /v1/log/records", "readRecords", "operator",
              "Read sealed records, for a backup", record(items=_BLOBS), _FOUND,
              query={"first": (_RECORD, "The first one's number")}),
    Operation("GET /v1/log/checkpoint", "readCheckpoint", "operator",
              "Read the sealed checkpoint, for a backup", page_of(_BLOBS["items"]), (200, 409),
              query={"after": (_PART, "The last page's `next`")}),
    Operation("GET /metrics", "getMetrics", "operator",
              "Give metrics in Prometheus's text format", TEXT, media_type="text/plain"),

    Operation("GET /v1/whoami", "whoami", ANYONE, "Name the caller", ref("Identity")),
    Operation("GET /v1/attestation", "getAttestation", PUBLIC,
              "Say whether the proxy runs in an enclave", ref("Attestation")),
    Operation("GET /healthz", "getHealth", PUBLIC, "Answer while the proxy runs", _STATUS),
    Operation("GET /readyz", "getReadiness", PUBLIC,
              "Succeed while the log takes writes and the matchers can be reached", _READINESS,
              query={"strict": (FLAG, "Answer 503 in place of `degraded`")}),
    Operation("GET /openapi.json", "getOpenApi", PUBLIC, "Give this document", _DOCUMENT),
    Operation("GET /asyncapi.json", "getAsyncApi", PUBLIC, "Describe the streams", _DOCUMENT),
)
# fmt: on
