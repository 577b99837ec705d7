"""The static files of the console. They contain no data, so they need no token, and they are not part of the API."""

import gzip
import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import HTTPException, Response

from .dependencies import ApiRequest, create_router, describe_operation

_STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
_MEDIA_TYPE_BY_SUFFIX = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILE_BY_URL_PATH = {
    "/" if file.name == "index.html" else f"/static/{file.relative_to(_STATIC_DIRECTORY).as_posix()}": file
    for file in _STATIC_DIRECTORY.rglob("*")
    if file.suffix in _MEDIA_TYPE_BY_SUFFIX and file.is_file()
}

router = create_router()


@router.get("/", include_in_schema=False, **describe_operation("console_page"))
@router.get("/static/{name:path}", include_in_schema=False, **describe_operation("console_file"))
def get_static_file(request: ApiRequest) -> Response:
    """A browser revalidates its cached copy on each use, so an upgrade takes effect at once."""
    if (file := _FILE_BY_URL_PATH.get(request.scope["path"])) is None:
        raise HTTPException(404)
    content, compressed_content, etag = _load_file(file)
    headers = {
        "Cache-Control": "private, no-cache",
        "Content-Security-Policy": _build_content_security_policy(),
        "ETag": etag,
        "Vary": "Accept-Encoding",
    }
    if request.headers.get("If-None-Match") == etag:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        content, headers["Content-Encoding"] = compressed_content, "gzip"
    return Response(content, headers=headers, media_type=f"{_MEDIA_TYPE_BY_SUFFIX[file.suffix]}; charset=utf-8")


@cache
def _load_file(file: Path) -> tuple[bytes, bytes, str]:
    """Return the content of `file`, the same with gzip, and its ETag."""
    content = file.read_bytes()
    return content, gzip.compress(content, compresslevel=6), f'W/"{sha256(content).hexdigest()}"'


@cache
def _build_content_security_policy() -> str:
    """The only inline script is the import map. With Trusted Types, the browser parses no string as markup."""
    [import_map] = re.findall(r'(?s)<script type="importmap">(.*?)</script>', _FILE_BY_URL_PATH["/"].read_text("utf-8"))
    import_map_hash = b64encode(sha256(import_map.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{import_map_hash}'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types default"
    )
