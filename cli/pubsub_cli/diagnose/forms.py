"""The form in which a view shows each path, and findings about filters that expect another.

A filter sees the view, so it tests the rounded number or the pseudonym, never the original.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pubsub_cli.diagnose.misses import spell
from pubsub_cli.output import Finding, counted
from pubsub_policy.fields import Field, Pseudonymous, Rounded, Selected
from pubsub_schemas.filters import Filter, OneOf, tested_keys
from pubsub_schemas.paths import Key, Meta, Path, parse_key
from pubsub_sgx import Grant

_PSEUDONYM = re.compile(r"[0-9a-f]{32}")
_TRANSFORMS = ("round", "pseudonym")


class Form(NamedTuple):
    path: Path  # The empty path stands for the whole event.
    kind: str  # As in a grant: whole, where, round or pseudonym.
    digits: int = 0

    @property
    def manner(self) -> str:
        if self.kind != "round":
            return {"where": "in selected elements", "pseudonym": "as a pseudonym"}.get(
                self.kind, ""
            )
        if self.digits > 0:
            return f"rounded to {counted(self.digits, 'decimal place')}"
        return f"rounded to the nearest {10**-self.digits:,}"


def policy_forms(entries: Iterable[Field], base: Path = ()) -> Iterator[Form]:
    for entry in entries:
        if isinstance(entry, Selected):
            yield from policy_forms(entry.fields, base + entry.path)
        elif isinstance(entry, Rounded):
            yield Form(base + entry.path, "round", entry.digits)
        elif isinstance(entry, Pseudonymous):
            yield Form(base + entry.path, "pseudonym")
        else:
            yield Form(base + entry, "where" if base else "whole")


def grant_forms(grant: Grant) -> Iterator[Form]:
    if grant["fields"] is None:
        yield Form((), "whole")
    for field in grant["fields"] or ():
        path = parse_key(field["path"])
        assert not isinstance(path, Meta)  # The broker refuses that in a policy's fields.
        yield Form(path, field["kind"], field.get("round", 0))


def spell_forms(forms: Iterable[Form]) -> str:
    spelt = {
        (spell([form.path]) or "every field") + (f" ({form.manner})" if form.manner else "")
        for form in forms
    }
    return ", ".join(sorted(spelt)) or "no field"


def transformed(constraints: Filter, forms: Sequence[Form], subject: str) -> Iterator[Finding]:
    """One for each tested path that is shown only rounded or as a pseudonym.

    It is a cause if the filter demands a value that neither can be. `subject` gives the view.
    """
    for key in sorted(tested_keys(constraints), key=lambda key: spell([key])):
        own = _forms_at(key, forms)
        if not own or any(form.kind not in _TRANSFORMS for form in own):
            continue
        manners = " or ".join(sorted({form.manner for form in own}))
        text = f"{subject} shows {spell([key])} only {manners}"
        if any(_cannot_hold(each, key, own) for each in constraints):
            is_rounded = any(form.kind == "round" for form in own)
            fix = (
                "test a rounded value or a range"
                if is_rounded
                else "test the pseudonym that arrives"
            )
            yield Finding("CAUSE", f"{text}, so it never equals the value in the filter", fix)
        else:
            yield Finding("note", f"{text}, and the filter sees that, not the original")


def _forms_at(key: Key, forms: Sequence[Form]) -> list[Form]:
    if isinstance(key, Meta):
        return []
    return [
        form
        for form in forms
        if form.path == (key if form.kind in _TRANSFORMS else key[: len(form.path)])
    ]


def _cannot_hold(constraint: object, key: Key, forms: list[Form]) -> bool:
    return (
        isinstance(constraint, OneOf)
        and constraint.source == (key, None)
        and not any(_can_show(form, wanted) for form in forms for wanted in constraint.keys)
    )


def _can_show(form: Form, wanted: Hashable) -> bool:
    """`wanted` is an `equality_key`, which for a very large number is its digits."""
    if form.kind == "pseudonym":
        return isinstance(wanted, str) and _PSEUDONYM.fullmatch(wanted) is not None
    if isinstance(wanted, int | float):
        return round(wanted, form.digits) == wanted
    return isinstance(wanted, bytes)
