"""Measures how much one org's use of the broker harms the others.

A `Scenario` is plain data: the `steps` that a costly org and its victims take. `cases` has the
named scenarios, and `generator` makes others from seeds. `trial` runs either kind beside a quiet
org, and `search` looks for the generated scenario that does the most harm.

To cover a new feature, add an entry to one of the tables in `shapes` (an operator, a kind of event
or policy, a route) or to `transports.TRANSPORTS`. The generator draws from all of them.
"""
