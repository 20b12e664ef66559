"""/console/: the console's static files. They hold no tenant's data, so they need no credential."""

from __future__ import annotations

from pathlib import Path

from flask import Blueprint, Response, request

from pubsub_schemas.errors import NotFound

PREFIX = "/console/"

routes = Blueprint("console", __name__)

_FOLDER = Path(__file__).parents[1] / "console"
# Not from `mimetypes`, whose answers depend on the machine. Files of other kinds are not served.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".json": "application/json",
    ".png": "image/png",
    ".woff2": "font/woff2",
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "font", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # So that no string can become markup.
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, a browser may send the page's own requests with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Read once, so that no request's path ever reaches the file system.
_FILES = {
    path.relative_to(_FOLDER).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
    for path in _FOLDER.rglob("*")
    if path.suffix in _TYPES
}


@routes.get("/")
@routes.get("/console")
def redirect_to_console() -> Response:
    return Response(status=302, headers={"Location": PREFIX})


@routes.get(PREFIX)
@routes.get(f"{PREFIX}<path:name>")
def show(name: str = "index.html") -> Response:
    if name not in _FILES:
        raise NotFound("the console has no such file", f"open {PREFIX}")
    content, media_type = _FILES[name]
    response = Response(content, headers=_HEADERS, mimetype=media_type)
    response.add_etag()
    if request.if_none_match.contains_raw(response.headers["ETag"]):
        response.status_code = 304
    return response
