"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, operator):
        answer = operator.http.get("/metrics")
        assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4"), answer.text
        self.text = answer.text
        self.families = list(text_string_to_metric_families(self.text))

    def series(self, name, **labels):
        return [
            sample
            for family in self.families
            for sample in family.samples
            if sample.name == f"pubsub_sgx_{name}" and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        found = self.series(name, **labels)
        assert found, f"there is no {name} with {labels}"
        return sum(sample.value for sample in found)
