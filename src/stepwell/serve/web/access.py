"""Who may reach the server: the checks on each request, and the security headers of each response."""

import hmac
import re
import secrets
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

JSON_MB = 16
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_WITHOUT_USER_DATA = re.compile(r"/|/(static|charts)/.*")
_UPLOAD = re.compile(r"/api/sessions/[^/]+/(inputs|replay)")
_COOKIE_SECONDS = 30 * 24 * 3600
_HEADERS = {
    # The editor, the grid and cleaned output set inline styles. No directive lets a style load anything remote.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "font-src 'self' data:; connect-src 'self'; frame-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class Credentials:
    """The token, and the secrets that stand in for it."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.cookie = hmac.new(token.encode(), b"cookie", "sha256").hexdigest()
        self._single_use: str | None = None

    def single_use_token(self) -> str:
        """A token for the browser's command line, which other users of the machine can read."""
        self._single_use = secrets.token_urlsafe(24)
        return self._single_use

    def accepts(self, token: str) -> bool:
        if self._single_use and _equal(token, self._single_use):
            self._single_use = None
            return True
        return _equal(token, self.token)


class AccessControl:
    """ASGI middleware that refuses a request with a foreign Host or Origin, no token, or too large a body."""

    def __init__(self, app: ASGIApp, credentials: Credentials, upload_mb: int) -> None:
        self._app = app
        self._credentials = credentials
        self._upload_mb = upload_mb

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return  # The server has no sockets and no lifespan.

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        most_mb = self._upload_mb if _UPLOAD.fullmatch(scope["path"]) else JSON_MB
        refusal = _foreign(request) or self._sign_in(request) or _too_large(request, most_mb)
        await (refusal or RequestBodyLimitMiddleware(self._app, most_mb << 20))(scope, receive, send_with_headers)

    def _sign_in(self, request: Request) -> Response | None:
        path, token = request.scope["path"], request.query_params.get("token")
        # Browsers share cookies between ports, so each server has a name of its own.
        cookie_name = f"stepwell-{request.headers['host'].rpartition(':')[2]}"
        if path == "/" and token is not None:
            rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
            response = RedirectResponse(f"/?{rest}" if rest else "/", 303)
            if self._credentials.accepts(token):
                response.set_cookie(cookie_name, self._credentials.cookie, _COOKIE_SECONDS, httponly=True)
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = bearer.strip() if scheme.lower() in ("bearer", "token") else token
        if _WITHOUT_USER_DATA.fullmatch(path) or (token and _equal(token, self._credentials.token)):
            return None
        # A page on another port of this machine is sent the cookie too, and a plain GET of it names no Origin.
        own_page = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if token is None and own_page and _equal(request.cookies.get(cookie_name, ""), self._credentials.cookie):
            return None
        detail = "The token is missing or wrong. `stepwell serve` prints it; send it as `Authorization: Bearer TOKEN`."
        return problem(401, "Unauthorized", detail, {"WWW-Authenticate": "Bearer"})


def problem(status: int, error: str, detail: str, headers: dict[str, str] | None = None) -> Response:
    """The one form of an error response."""
    return JSONResponse({"error": error, "detail": detail.encode(errors="replace").decode()}, status, headers)


def _foreign(request: Request) -> Response | None:
    host = request.headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        return problem(403, "Forbidden", "The Host header must name localhost or 127.0.0.1.")
    if request.headers.get("origin", f"http://{host}").lower() != f"http://{host}".lower():
        return problem(403, "Forbidden", "Requests from pages of another origin are refused.")
    return None


def _too_large(request: Request, most_mb: int) -> Response | None:
    if int(request.headers.get("content-length", 0)) <= most_mb << 20:
        return None
    advice = " Start the server with a larger --upload-mb, or pass the file with --data."
    is_upload = _UPLOAD.fullmatch(request.scope["path"])
    return problem(413, "TooLarge", f"The request is over the limit of {most_mb:,} MB.{advice if is_upload else ''}")


def _equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
