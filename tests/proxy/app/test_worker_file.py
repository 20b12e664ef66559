import os

from pubsub_proxy.app.metrics.worker_file import WorkerMetricsFile


def test_a_shorter_report_replaces_a_longer_and_a_torn_one_is_left_out():
    board = WorkerMetricsFile()
    assert board.reports() == {}
    board.post(b"a long report")
    board.post(b"short")
    assert board.reports() == {0: b"short"}
    os.pwrite(board._file, b"?", 9)
    assert board.reports() == {}
