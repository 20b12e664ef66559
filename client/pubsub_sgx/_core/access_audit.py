"""Unites the pages of an access audit, each of which covers one part of the log."""

import json
from typing import Any

# What two pages may say differently of the same policy version, or the same use of `?to=`.
_BY_PAGE = frozenset({"partners", "any_org", "ended", "first", "last"})


def united(earlier: dict[str, Any], page: dict[str, Any]) -> dict[str, Any]:
    """Where the pages differ on how far the trail and the log reach back, the later is right."""
    return page | {
        "policies": _distinct([*earlier["policies"], *page["policies"]]),
        "to": _distinct([*earlier["to"], *page["to"]]),
        "complete": earlier["complete"] and page["complete"],
    }


def _distinct(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_key: dict[str, dict[str, Any]] = {}
    for item in items:
        key = json.dumps([value for name, value in item.items() if name not in _BY_PAGE])
        old = by_key.get(key, item)
        by_key[key] = item | {
            "partners": sorted({*old["partners"], *item["partners"]}),
            "any_org": old["any_org"] or item["any_org"],
            **({"first": old["first"]} if "first" in old else {}),
        }
    return list(by_key.values())
