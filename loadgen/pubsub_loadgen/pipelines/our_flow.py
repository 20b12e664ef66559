"""Runs one pipeline on a file, and prints its CPU time, memory and results as JSON."""

import json
import sys
import time

import psutil

from pubsub_loadgen.pipelines.workloads import PIPELINES


def main(name: str, path: str) -> None:
    process, began_s = psutil.Process(), time.process_time()
    answer, peak_bytes = [], 0
    for result in PIPELINES[name].run(path):
        answer.append(result.get("sum", result.get("value")))
        # Reading the memory is slow, so do it only at powers of two and at every 1,000th result.
        if len(answer) & (len(answer) - 1) == 0 or len(answer) % 1000 == 0:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
    seconds = time.process_time() - began_s
    print(json.dumps({"seconds": seconds, "answer": sorted(answer), "peak_bytes": peak_bytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
