"""/v1/id-windows: the ids that the broker remembers for `?id=`."""

from __future__ import annotations

from typing import Any

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, begin, no_content
from pubsub_proxy.service.admin import Admin
from pubsub_proxy.service.values import WindowUsage

routes = Blueprint("id_windows", __name__, url_prefix="/v1")


@routes.get("/id-windows")
def list_all() -> Response:
    call, admin = begin(Admin, PAGING)
    return call.page(admin.id_windows, _show)


@routes.delete("/id-windows/<path:name>")
def delete(name: str) -> Response:
    call, admin = begin(Admin)
    call.wait(admin.delete_id_window(name))
    return no_content()


def _show(window: WindowUsage) -> dict[str, Any]:
    return {"name": window.id, "ids": window.ids}
