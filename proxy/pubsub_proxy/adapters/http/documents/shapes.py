"""JSON Schemas of responses and stream frames. Those of requests are in `pubsub_schemas`."""

from __future__ import annotations

from typing import Any

from pubsub_proxy.service.streams import Close
from pubsub_proxy.service.values import CURSOR_CHARS, Action, MatcherState
from pubsub_proxy.service.webhooks.status import WebhookState
from pubsub_schemas.filter_warnings import WARNINGS_MAX
from pubsub_schemas.json_schemas import Schema
from pubsub_schemas.requests import ID_GRAMMAR

TEXT: Schema = {"type": "string"}
COUNT: Schema = {"type": "integer", "minimum": 0}
FLAG: Schema = {"type": "boolean"}
TIME: Schema = {"type": "string", "format": "date-time"}

_SECONDS: Schema = {"type": "number", "minimum": 0}
_CURSOR_GRAMMAR = f"[0-9a-f]{{{CURSOR_CHARS}}}"


def text_like(grammar: str) -> Schema:
    return {"type": "string", "pattern": f"^(?:{grammar})$"}


def info(title: str, description: str) -> dict[str, Any]:
    """The version is the API's, as in /v1/: a public document should not name the release."""
    return {"title": title, "version": "1", "description": description}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def record(optional: Schema | None = None, /, **required: Schema) -> Schema:
    """An object's schema. It allows other fields, since a later release may add some."""
    properties = {**required, **(optional or {})}
    return {"type": "object", "properties": properties, "required": list(required)}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def page_of(item: Schema) -> Schema:
    return record(items=list_of(item), next=or_null(TEXT))


ID, CURSOR = text_like(ID_GRAMMAR), text_like(_CURSOR_GRAMMAR)
CREDENTIAL_ID = text_like("[0-9a-f]{48}")

_RIGHTS: Schema = {"name": TEXT, "groups": list_of(TEXT), "roles": list_of(TEXT)}


def _frame(kind: str, meaning: str, **members: Schema) -> tuple[str, Schema]:
    return kind, {"description": meaning, **record(type={"const": kind}, **members)}


_TOPIC: Schema = {"topic": {**TEXT, "description": "Only if the event has one, and it is in view"}}
_IF_SHOWN: Schema = {"sender": {**TEXT, "description": "Only inside the publishing org"}, **_TOPIC}
_EVENT: Schema = {"cursor": CURSOR, "publisher": TEXT, "time": TIME, "data": {"type": "object"}}
_DELIVERY = record(_IF_SHOWN, subscriptions=list_of(ID), **_EVENT)
_CLOSE_CODES = sorted({each.value[0] for each in Close if each is not Close.CLIENT_LEFT})

FRAMES = dict(
    [
        _frame("ready", "The stream starts after this cursor", cursor=CURSOR),
        _frame("events", "Events, in log order", cursor=CURSOR, events=list_of(_DELIVERY)),
        _frame("position", "Nothing more matched up to this cursor", cursor=CURSOR),
        _frame(
            "gap",
            "Events before this cursor were not looked at for this stream",
            cursor=CURSOR,
            reason={"enum": ["retention", "unmatchable"]},
        ),
        _frame("live", "The stream has caught up. Sent once, and only with `notify_live=true`"),
        _frame("standby", "Another stream of this consumer is the active one"),
        _frame("ack", "The consumer has handled everything up to this cursor", cursor=CURSOR),
        _frame("close", "Why the stream ends", code={"enum": _CLOSE_CODES}, reason=TEXT),
    ]
)

STREAM_QUERY: dict[str, tuple[Schema, str]] = {
    "subscription": (ID, "Carry this one. Without it, all of the caller's, later ones included"),
    "after": (text_like(f"now|{_CURSOR_GRAMMAR}"), "Start after this cursor, or `now`"),
    "from": (TEXT, "Start at this log time, unless `after` or a consumer's ack says where"),
    "consumer": (ID, "The broker keeps the position under this name. Websockets only"),
    "shard": (text_like("[0-9]{1,4}/[0-9]{1,4}"), "Carry part I of N: `I/N`"),
    "by": (TEXT, "The path whose values choose the shard, and are the keys for `every_s`"),
    "every_s": (
        {"type": "integer", "minimum": 1},
        "Of each window of this many seconds, carry only each key's last match",
    ),
    "delay_s": (_SECONDS, "Run this far behind the log, so that policies with that delay count"),
    "notify_live": (FLAG, "Send a `live` frame once the stream has caught up"),
    "ticket": (TEXT, "In place of a credential, from `POST /v1/tickets`"),
}

WARNINGS: Schema = {
    "warnings": {
        **list_of(ref("Warning")),
        "minItems": 1,
        "maxItems": WARNINGS_MAX,
        "description": "Where the request's document can hardly mean what it says",
    }
}
_GAP: Schema = {
    "gap": {"const": True, "description": "Retention has dropped part of the range"},
    "unmatchable": {"const": True, "description": "An event that kills matchers was skipped"},
}
_QUERY_PAGE: Schema = {"items": list_of(record(_IF_SHOWN, **_EVENT)), "next": or_null(TEXT)}
_EDITABLE: Schema = {"etag": {**TEXT, "description": "Only with `with_etag=true`"}, **WARNINGS}
_REASONS = list_of(ref("Reason"))
_POLICY_TERMS = record(
    {
        "fields": ref("Fields"),
        "expires": or_null(TEXT),
        "delay_s": or_null(_SECONDS),
        "description": or_null(TEXT),
    },
    group=TEXT,
    filter=ref("PolicyFilter"),
    since=or_null(TEXT),
    until=or_null(TEXT),
)
_PERIOD: Schema = {
    **dict.fromkeys(["since", "until", "expires"], or_null(TEXT)),
    "delay_s": _SECONDS,
}
_ACTION: Schema = {"enum": [action.value for action in Action]}
_CHANGE = record(number=COUNT, time=TIME, by=or_null(TEXT), action=_ACTION)
_RECIPIENTS: Schema = {
    "partners": {**list_of(TEXT), "description": "The other orgs that could have seen an event"},
    "any_org": {**FLAG, "description": "Orgs that nothing names could have, too"},
}


def _lists_of(item: Schema) -> Schema:
    return {"type": "object", "additionalProperties": list_of(item)}


_PARTNER_TERMS: Schema = {
    "tags": list_of(TEXT),
    "values": _lists_of({"type": ["string", "number", "boolean", "null"]}),
    "suspended": FLAG,
}
_STARTS = record(entry=or_null(TEXT), tags=list_of(or_null(TEXT)), values=_lists_of(or_null(TEXT)))
_AMOUNT: Schema = {"type": "number", "minimum": 0}
_VOLUME: Schema = {"log_bytes": COUNT, "events_per_s": _AMOUNT, "bytes_per_s": _AMOUNT}
_QUOTAS: Schema = {
    "type": "object",
    "additionalProperties": record(used=_AMOUNT, limit=or_null(_AMOUNT)),
    "description": "By the name of the setting",
}
_CONSUMER_USAGE = record(
    name=TEXT, id=TEXT, connected=FLAG, acked=TIME, lag_s=or_null(_SECONDS), gap=FLAG
)
_WEBHOOK_STATUS: Schema = {
    "state": {"enum": [state.value for state in WebhookState]},
    "lag_s": {**or_null(_SECONDS), "description": "The time since it was last caught up"},
    "expires": {**TIME, "description": "When its credential does"},
    "last_error": {**or_null(TEXT), "description": "Why it is retrying or stopped"},
}
_WEBHOOK_USAGE = record(
    name=TEXT, id=ID, host=TEXT, credential=CREDENTIAL_ID, gap=FLAG, **_WEBHOOK_STATUS
)

ANSWERS: dict[str, Schema] = {
    "SearchPage": record(_GAP | WARNINGS, **_QUERY_PAGE),
    "LatestPage": record(_GAP | WARNINGS, **_QUERY_PAGE, cursor=CURSOR),
    "Accepted": record(
        {"skipped": {**COUNT, "description": "Only with `id`: events whose ids were known"}},
        accepted=COUNT,
        cursor={**or_null(CURSOR), "description": "Null if a request with `id` stored nothing"},
        duplicate=FLAG,
    ),
    "IdWindow": record(name=TEXT, ids=COUNT),
    "Subscription": record(
        _EDITABLE,
        id=ID,
        filter=ref("Filter"),
        ttl_s=or_null({"type": "number"}),
        stream=TEXT,
        partition=COUNT,
        matcher=or_null(TEXT),
    ),
    "Webhook": record(
        {**_EDITABLE, "secret": {**TEXT, "description": "Only in the answer to a PUT"}},
        id=ID,
        url=TEXT,
        subscription=or_null(ID),
        ca=or_null(TEXT),
        every_s=or_null(COUNT),
        by=or_null(TEXT),
        delay_s=_SECONDS,
        cursor=or_null(CURSOR),
        **_WEBHOOK_STATUS,
    ),
    "Consumer": record(id=TEXT, cursor=CURSOR),
    "Policy": record(_POLICY_TERMS["properties"] | _EDITABLE, id=TEXT)
    | {"required": ["id", *_POLICY_TERMS["required"]]},
    "Partner": record(_EDITABLE, org=TEXT, **_PARTNER_TERMS),
    "Index": record(
        _EDITABLE,
        name=ID,
        path=TEXT,
        ready={**FLAG, "description": "On the proxy that answers, since each builds its own"},
    ),
    "Grant": record(
        publisher=TEXT,
        description=TEXT,
        **_PERIOD,
        fields=or_null(
            list_of(
                record(
                    {"round": {"type": "integer"}},
                    path=TEXT,
                    kind={"enum": ["whole", "where", "round", "pseudonym"]},
                )
            )
        ),
    ),
    "Erasure": record(WARNINGS, id=TEXT, time=TIME, by=TEXT),
    "Reason": record({"or": list_of(_REASONS), "not": _REASONS}, holds=FLAG, reason=TEXT),
    "Explanation": record(
        {
            "policies": list_of(TEXT),
            "view": or_null({"type": "object"}),
            **_TOPIC,
            "delivered": FLAG,
            "reason": TEXT,
            **WARNINGS,
        },
        matches=FLAG,
        constraints=_REASONS,
    ),
    "Block": record(name=TEXT, time=TIME, by=TEXT),
    "OrgBlock": record(org=TEXT, time=TIME, by=TEXT),
    "Usage": record(
        {
            **_VOLUME,
            "oldest_event": or_null(TIME),
            "quotas": _QUOTAS,
            "webhooks": list_of(_WEBHOOK_USAGE),
        },
        org=TEXT,
        consumers=list_of(_CONSUMER_USAGE),
        next=or_null(TEXT),
    )
    | {"description": "Only the first page has the fields that are not required"},
    "OrgTotals": record(
        org=TEXT,
        blocked=FLAG,
        **_VOLUME,
        memory_bytes=COUNT,
        consumers=COUNT,
        consumers_connected=COUNT,
        consumers_past_retention=COUNT,
        consumer_lag_s=or_null(_SECONDS),
        webhooks=COUNT,
        webhooks_retrying=COUNT,
        webhooks_stopped=COUNT,
        webhook_lag_s=or_null(_SECONDS),
    ),
    "AuditEntry": record(
        {
            "partner": record(**_PARTNER_TERMS, starts=_STARTS),
            "credential": record(**_RIGHTS),
            "last": TIME,
            "requests": COUNT,
            "events": COUNT,
        },
        number={**or_null(COUNT), "description": "Null for `publish.to` and `credential.renew`"},
        time=TIME,
        by=or_null(TEXT),
        action=_ACTION,
        target=TEXT,
        policy=or_null(_POLICY_TERMS),
    ),
    "AccessAudit": record(
        WARNINGS,
        policies=list_of(
            record(
                id=TEXT,
                group=TEXT,
                fields=or_null(ref("Fields")),
                **_PERIOD,
                put=or_null(_CHANGE),
                ended=or_null(_CHANGE),
                **_RECIPIENTS,
            )
        ),
        to=list_of(record(group=TEXT, by=TEXT, first=TIME, last=TIME, **_RECIPIENTS)),
        complete={**FLAG, "description": "False if the audit trail does not reach back far enough"},
        trail_from=or_null(TIME),
        retained_from=or_null(TIME),
        next=or_null(TEXT),
    ),
    "Identity": record(org=TEXT, **_RIGHTS, credential=CREDENTIAL_ID),
    "Invitation": record(
        code=TEXT, credential=CREDENTIAL_ID, org=TEXT, **_RIGHTS, valid_for_s=COUNT, expires=TIME
    ),
    "Enrolment": record(
        id=CREDENTIAL_ID,
        org=TEXT,
        **_RIGHTS,
        expires=TIME,
        certificate={**TEXT, "description": "PEM"},
        ca={**or_null(TEXT), "description": "PEM. Null if the broker does not know its own root"},
    ),
    "Credential": record(
        id=CREDENTIAL_ID,
        **_RIGHTS,
        invited_by={**or_null(TEXT), "description": "Null for the broker's owner"},
        issued=TIME,
        renewed=or_null(TIME),
        expires=TIME,
        revoked=or_null(TIME),
    ),
    "Matcher": record(
        name=TEXT,
        address=TEXT,
        state={"enum": [state.value for state in MatcherState]},
        connected=FLAG,
        silent_s=_SECONDS,
        interpreter=or_null(TEXT),
        partitions=COUNT,
    ),
    "Cluster": record(
        level=COUNT,
        max_level=COUNT,
        partitions=COUNT,
        replicas=COUNT,
        matchers=list_of(ref("Matcher")),
    ),
    "Attestation": record(
        {
            "runtime": {**TEXT, "description": "Only in an enclave"},
            "quote": {**TEXT, "contentEncoding": "base64", "description": "Only under Gramine"},
            "settings_digest": {**text_like("[0-9a-f]+"), "description": "Only under Gramine"},
        },
        enclave=FLAG,
    ),
    "Warning": record(
        code={**TEXT, "description": "Stable, for programs. Later releases may add codes"},
        field={**TEXT, "description": "The place in the request"},
        detail={**TEXT, "description": "The problem and its fix, for people"},
    ),
    "Problem": record(
        {"field": {**TEXT, "description": "The place in the request"}},
        type=TEXT,
        title=TEXT,
        status=COUNT,
        code={**TEXT, "description": "Stable, for programs"},
        detail={**TEXT, "description": "The problem and its fix, for people"},
    ),
}
