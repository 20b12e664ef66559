"""What a run prints."""

from __future__ import annotations

import textwrap
from collections import Counter

_EXAMPLES = 3
_FORM = """\
faults      {faults:,}: {kinds}
changes     {policies:,} of policies, {subscriptions:,} of subscriptions
events      {acknowledged:,} acknowledged; {unacknowledged:,} not, of which {stray:,} were delivered
streams     {connections:,} connections; {gaps:,} gaps over {excused:,} events
delivered   {required:,} required, {allowed:,} only allowed; {cut:,} cut, {backlog:,} from a backlog
withheld    {withheld:,}, of which {revoked:,} only because a policy had ended
scrapes     {scrapes:,}
violations  {violations:,}"""


def summarize(history, counts, violations):
    faults = sorted(Counter(fault.kind for fault in history.faults).items())
    figures = Counter(counts)
    figures["faults"], figures["violations"] = len(history.faults), len(violations)
    figures["policies"] = sum(map(len, history.policies.values()))
    figures["subscriptions"] = sum(map(len, history.subscriptions.values()))
    figures["scrapes"] = history.scrapes
    figures["stray"] = counts["stored"] - counts["acknowledged"]
    figures["kinds"] = ", ".join(f"{kind} {count}" for kind, count in faults)
    lines = _FORM.format_map(figures).splitlines()
    for kind, count in Counter(each.kind for each in violations).items():
        examples = [each.detail for each in violations if each.kind == kind][:_EXAMPLES]
        lines += [f"  {kind}: {count:,}", *(f"    {example}" for example in examples)]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent=" " * 12) for line in lines)
