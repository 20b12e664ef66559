"""Callers that edit one item at the same time."""

import threading
from concurrent.futures import ThreadPoolExecutor

from support.broker import problem


def body_with(kind, values):
    constraints = [{"key": "edit", "op": "in", "val": values}]
    return {"filter": constraints} | ({"group": "org:shop"} if kind == "policies" else {})


def at_once(callers, act):
    """What `act(number, caller)` gives for each caller."""
    barrier = threading.Barrier(len(callers))

    def when_all_are_ready(number, caller):
        barrier.wait()
        return act(number, caller)

    with ThreadPoolExecutor(len(callers)) as pool:
        return list(pool.map(when_all_are_ready, range(len(callers)), callers))


def check_no_edit_is_lost(callers, kind, rounds=8):
    """In each round all try to write over the same version, and exactly one may succeed."""
    path, kept, headers = f"/v1/{kind}/contested", [], {"If-None-Match": "*"}
    for round_number in range(rounds):

        def put(number, caller, headers=headers, round_number=round_number):
            body = body_with(kind, [*kept, f"{round_number}.{number}"])
            return caller.http.put(path, json=body, headers=headers)

        answers = at_once(callers, put)
        [winner] = [number for number, answer in enumerate(answers) if answer.is_success]
        for answer in answers[:winner] + answers[winner + 1 :]:
            problem(answer, 412, "precondition_failed")
        kept.append(f"{round_number}.{winner}")
        headers = {"If-Match": answers[winner].headers["ETag"]}
        for caller in callers:
            read = caller.http.get(path)
            assert read.json()["filter"][0]["val"] == kept
            assert read.headers["ETag"] == headers["If-Match"]

    def put_or_delete(number, caller):
        method, body = ("DELETE", None) if number % 2 else ("PUT", body_with(kind, [number]))
        return caller.http.request(method, path, json=body, headers=headers)

    assert sum(answer.is_success for answer in at_once(callers, put_or_delete)) == 1
