"""Indexes of events by the values at a path, which let queries and replays read less of the log.

An index only proposes candidates. They are read from the log and matched as any other events are,
so an index may name too many, but must never name too few.

    postings   what an index holds of an event
    segment    a sealed file of sorted postings
    index      an index's segments and its most recent postings, and looking keys up in them
    indexer    keeps this proxy's indexes up with the log, in the time that `pacer` gives it
    plan       which keys a reader's events must have, going by its filters and the policies
    selection  walks a range of the log by a plan
"""
