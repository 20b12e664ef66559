"""What a run prints."""

from __future__ import annotations

import textwrap
from collections import Counter

_EXAMPLES = 3
_FORM = """\
faults      {faults:,}: {kinds}
changes     {policies:,} of policies, {partners:,} of partners, {subscriptions:,} of \
subscriptions; {erasures:,} erasures; {index_changes:,} of indexes
events      {acknowledged:,} acknowledged; {unacknowledged:,} not, of which {stray:,} were delivered
by id       {skipped:,} requests skipped whole, after a try that got no answer
streams     {connections:,} connections; {gaps:,} gaps over {excused:,} events
delivered   {required:,} required, {allowed:,} only allowed; {cut:,} cut, {backlog:,} from a backlog
views       {selected:,} by where, {rounded:,} rounded, {pseudonymous:,} with a pseudonym
granted     {by_tag:,} to partners, {by_value:,} by their values, {by_delay:,} after a delay
withheld    {withheld:,}; only by a policy's end {revoked:,}, its expiry {expired:,}, its delay \
{too_recent:,}, a partner's change {untagged:,}, a suspension by the publisher \
{suspended_by_publisher:,} or the reader {suspended_by_subscriber:,}, an erasure {erased:,}
throttled   {superseded:,} left out for a later match
queries     {pages:,} pages; search {search_items:,} items, latest {latest_items:,}; of the events \
looked at, {search_required:,} and {latest_required:,} required
scrapes     {scrapes:,}
violations  {violations:,}"""


def summarize(history, counts, violations):
    faults = sorted(Counter(fault.kind for fault in history.faults).items())
    figures = Counter(counts)
    figures["faults"], figures["violations"] = len(history.faults), len(violations)
    for name in ("policies", "partners", "subscriptions", "erasures"):
        figures[name] = sum(map(len, getattr(history, name).values()))
    figures["scrapes"], figures["index_changes"] = history.scrapes, history.index_changes
    figures["kinds"] = ", ".join(f"{kind} {count}" for kind, count in faults)
    lines = _FORM.format_map(figures).splitlines()
    for kind, count in Counter(each.kind for each in violations).items():
        examples = [each.detail for each in violations if each.kind == kind][:_EXAMPLES]
        lines += [f"  {kind}: {count:,}", *(f"    {example}" for example in examples)]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent=" " * 12) for line in lines)
