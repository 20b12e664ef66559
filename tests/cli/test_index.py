import pytest

pytestmark = pytest.mark.processes


def test_put_wait_list_and_delete(tenant):
    tenant.client().publish({"truck": f"t{n % 7}"} for n in range(2000))
    made = tenant.run("index", "put", "truck", "--wait").lines
    assert made == [{"name": "truck", "path": "truck", "ready": True}]
    assert tenant.run("index", "list").lines == made
    assert tenant.run("index", "delete", "truck") == (0, "", "Deleted index truck.\n")
    assert "no index with this name" in tenant.run("index", "get", "truck").error


def test_an_odd_path_draws_a_warning_and_a_stale_etag_is_refused(tenant):
    made = tenant.run("index", "put", "load", "loads[0]", "--create")
    assert made.lines[0]["path"] == "loads[0]"
    assert "Warning (odd_path)" in made.stderr
    assert "exists already" in tenant.run("index", "put", "load", "--create").error
    etag = tenant.run("index", "get", "load").lines[0]["etag"]
    assert tenant.run("index", "put", "load", "loads.id", "--if-match", etag).status == 0
    assert "has changed" in tenant.run("index", "delete", "load", "--if-match", etag).error
