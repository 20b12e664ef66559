"""Stream analytics, as a client of the broker.

    late = (
        Pipeline("delayed-flights")
        .filter([{"key": "arr_delay", "op": "gt", "val": 0}])
        .reduce({"count": "count()", "mean_delay": "mean(arr_delay)"}, by="carrier")
    )
    for result in late.run("flights.csv"):
        print(result)

Only the names exported here are public.
"""

from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._pipeline import Pipeline

__all__ = ["Pipeline", "PipelineError"]
