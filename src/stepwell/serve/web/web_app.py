"""The ASGI application: its routes, and the form of its errors."""

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

import stepwell
from stepwell.display.plain_text import error_text
from stepwell.serve.web.access import AccessControl, Credentials, problem
from stepwell.serve.web.api import benchmarks, data, event_stream, history_routes, session_routes, work
from stepwell.serve.web.api.response_bodies import AsciiJSON, Problem
from stepwell.serve.web.page import routes
from stepwell.serve.web.page.assets import add_page
from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.served_session import WorkStopped

_STATUSES = {
    stepwell.NotFound: 404,
    stepwell.SessionBusy: 409,
    WorkStopped: 409,
    stepwell.ConfigError: 422,
    stepwell.InputError: 422,
    stepwell.TransferError: 422,
    stepwell.ModelError: 502,
}


def create_app(pool: SessionPool, credentials: Credentials, upload_mb: int) -> FastAPI:
    app = FastAPI(
        title="stepwell",
        summary="Sessions in which a language model answers questions by writing Python.",
        version=stepwell.__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN.
        redoc_url=None,
        default_response_class=AsciiJSON,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.pool, app.state.upload_mb = pool, upload_mb
    app.add_middleware(AccessControl, credentials=credentials, upload_mb=upload_mb)
    for kind in (stepwell.StepwellError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)

    api = APIRouter(
        prefix="/api",
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # Only describes what AccessControl enforces.
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
    )
    for module in (session_routes, work, event_stream, data, history_routes, benchmarks):
        api.include_router(module.router)
    app.include_router(api)
    app.include_router(routes.router, include_in_schema=False)
    add_page(app)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError) and isinstance(error.body, bytes):
        return problem(422, "InvalidRequest", "Send the body as JSON, with `Content-Type: application/json`.")
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10])
        return problem(422, "InvalidRequest", "; ".join(faults))
    if isinstance(error, HTTPException):
        name = {404: "NotFound", 413: "TooLarge"}.get(error.status_code, "InvalidRequest")
        return problem(error.status_code, name, error.detail, dict(error.headers or {}))
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    return problem(status, type(error).__name__, error_text(error))
