"""Classify a server's error as a fault, and describe it in one line."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepwell.errors import Fault, ModelError
from stepwell.models.endpoint import Endpoint
from stepwell.models.providers import configured_keys

_QUOTA = (
    r"insufficient_quota|enforced_spend_limit_reached|billing_error|billing_hard_limit"
    r"|credit balance is too low|insufficient (credits|balance)"
)
_EXCESS = r"(exceed|overflow|(longer|larger|greater|more) than|too (long|large|big|many))"
_WINDOW = r"(context[ _-]?(size|window|length|limit)|(model|sequence|input|prompt)[ _](len|token limit))"
_OVERFLOW = (
    rf"{_EXCESS}.{{0,80}}{_WINDOW}|{_WINDOW}.{{0,40}}{_EXCESS}|maximum (context|prompt|model) length"
    rf"|\b(input|prompt|messages|conversation|context)( tokens?| token count)?( of)?"
    rf"[ ()\d,]*(tokens\)? )?(is |are )?{_EXCESS}"
    r"|request_too_large|too many (input |prompt )?tokens|reduce the length of (the|your) (messages|prompt|input)"
    r"|range of input length|`inputs` (tokens|must have less)"
)
BAD_CALL = (
    r"malformed_function_call|unexpected_tool_call|tool_use_failed|failed to call a function"
    r"|(error parsing|(failed|unable) to parse) (the )?(tool|function)[ _]call|failed to parse input at pos"
    r"|model (produced|generated) (an )?invalid (sequence|tool|function)"
)
_AUTH = r"api_key_invalid|invalid_api_key|authentication_error|api key not valid"
_REFUSAL = r"content_filter|content_policy_violation|bio_policy|misalignment_policy_violation"
_INVALID = r"invalid_|not_found_error|permission_error|_mismatch|image"


class Failure(Exception):
    """A failed HTTP attempt. It is a class apart from `ModelError`, which a user's `emit` may also raise."""

    def __init__(
        self,
        text: str,
        fault: Fault = "unavailable",
        *,
        status: int | None = None,
        retry_after: float | None = None,
        advice: str = "",
    ) -> None:
        super().__init__(text)
        self.fault: Fault = fault
        self.status = status
        self.retry_after = retry_after
        self.advice = advice

    def as_error(self, model: str, endpoint: Endpoint) -> ModelError:
        said = _one_line(str(self), endpoint)
        if self.fault == "auth" and self.status != 403:
            # Not in the server's words, which may quote a part of the key.
            said = "the server rejected the key" if endpoint.key else "the server wants a key"
        status = f" (HTTP {self.status})" if self.status else ""
        advice = self.advice or self._advice(endpoint)
        message = f"{model} at {endpoint.url}: {said}{status}. {advice}"
        return ModelError(message, self.fault, retry_after=self.retry_after)

    def _advice(self, endpoint: Endpoint) -> str:
        if self.status in (404, 405) or 300 <= (self.status or 0) < 400:
            return f"Check the model's name and {endpoint.url_source}."
        return {
            "auth": f"{'Check' if endpoint.key else 'Set'} {endpoint.key_source}.",
            "quota": "Add credit or raise the account's limit, or use another model.",
            "overflow": "Send less, or use a model with a larger window.",
            "refusal": "Rephrase the request.",
            "unavailable": "Try again later.",
        }.get(self.fault, "Check the model's name and settings.")


class BadCall(Failure):
    """The server could not parse a call that the model wrote. The model has to be told; a retry may not help."""


def _one_line(text: str, endpoint: Endpoint) -> str:
    for secret in sorted({*endpoint.secrets, *configured_keys()}, key=len, reverse=True):
        # A placeholder key such as "x" must not take every x with it.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())
    return line[:400].rstrip(". ") or "the server gave no reason"


def rejected(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """The failure that a response other than 200 stands for."""
    text = body.decode(errors="replace")
    try:
        said = _message(json.loads(text)) or text
    except (ValueError, RecursionError):
        said = re.sub(r"<[^<>]*>", " ", text)
    if re.search(BAD_CALL, text.lower()):
        return BadCall(said)
    fault = _fault(status, text)
    match headers.get("x-should-retry"), fault:
        case "true", "request":
            fault = "unavailable"
        case "false", "unavailable":
            fault = "request"
    return Failure(said, fault, status=status, retry_after=_retry_after(headers, text))


def reported(error: Any) -> Failure:
    """The failure that an error object inside a 200 stands for."""
    text = json.dumps(error)
    if re.search(BAD_CALL, text.lower()):
        return BadCall(text)
    fields = error if isinstance(error, dict) else {}
    code = str(fields.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        status = int(code)
    else:
        status = 400 if re.search(_INVALID, f"{code} {fields.get('type')}") else 500
    return Failure(_message(error) or text, _fault(status, text), retry_after=_retry_after({}, text))


def _message(body: Any) -> str:
    match body:
        case str():
            return body
        case {"message": str(message), "metadata": {"raw": str(upstream)}}:
            return f"{message}: {upstream}"
        case {"error": inner} if said := _message(inner):
            return said
        case {"message": inner} | {"detail": inner} | [inner, *_]:
            return _message(inner)
    return ""


def _fault(status: int, text: str) -> Fault:
    text = text.lower()
    if status == 402 or re.search(_QUOTA, text) or re.search(r'"quotaid": ?"\w*perday', text):
        return "quota"
    if status == 413 or (status != 429 and re.search(_OVERFLOW, text)):
        return "overflow"
    if status in (401, 403) or re.search(_AUTH, text):
        return "auth"
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        return "refusal" if "policy" in text and re.search(_REFUSAL, text) else "unavailable"
    return "refusal" if re.search(_REFUSAL, text) else "request"


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    in_body = re.search(r'"retryDelay": ?"([\d.]+)s"', body)
    for value, unit in (
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        (in_body and in_body[1], 1),
    ):
        with suppress(ValueError, OverflowError):
            if value and (date := parsedate_tz(value)):
                return max(0.0, mktime_tz(date) - time.time())
            if value and 0 <= float(value) < math.inf:
                return float(value) * unit
    return None
