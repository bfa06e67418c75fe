"""What a provider's error means for the caller: try again, compact, or change a setting."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import parse_qsl

from appliance.domain.codec import to_json, well_formed
from appliance.domain.usage import Tokens
from appliance.models.loose import as_index, as_object, as_objects, as_text, parse
from appliance.models.model import Failure, ModelError
from appliance.models.settings import ModelSettings

_MAX_MESSAGE_LENGTH = 1500

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)[_ ](has been |is )?exceeded|exceed_context_size|prompt is too long"
    r"|maximum (context|prompt|model) length|exceeds? [\w' ]{0,30}context (size|window|limit|length)"
    r"|input (is )?too long|input token count.{0,40}exceeds|greater than the context length"
    r"|context length (is|of) only|reduce the length of the (messages|input)|exceeded model token limit"
    r"|request[_ ]too[_ ]large|max_model_len",
    re.IGNORECASE,
)
# Not "exceeded your current quota": Gemini says that of its per-minute limits too.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|billing_(error|hard_limit|not_active)"
    r"|credit balance is too low|api usage limits|spend(ing)?[_ ]limit",
    re.IGNORECASE,
)
# An error inside a stream has a type in place of a status.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "invalid_prompt": 400,
}


class ProviderError(Exception):
    """An error in the provider's own words: an HTTP status with its body, or an object in a reply."""

    def __init__(self, body: object, status: int | None = None, headers: Mapping[str, str] | None = None):
        self.text = body if isinstance(body, str) else to_json(body)
        self.status = status
        self.headers = headers or {}


def explain(error: ProviderError, settings: ModelSettings, tokens: Tokens | None) -> ModelError:
    said, implied_status = read_body(error.text)
    failure, remedy = _judge(error.status or implied_status, error.text, settings)
    if location := error.headers.get("location"):
        said = f"moved to {location.partition('?')[0]}"
    what = f"HTTP {error.status}" if error.status else "the provider reported an error"
    # The remedy goes first, because a long message loses its end.
    message = f"{remedy} ({what}: {said})" if remedy else f"{what}: {said}"
    return ModelError(message, failure, tokens=tokens, retry_after=_retry_after(error.headers))


def remedy_for(status: int, text: str, settings: ModelSettings) -> str:
    return _judge(status, text, settings)[1]


def publishable(message: str, settings: ModelSettings) -> str:
    """A message fit for the journal: it names the model, is short and printable, and holds no secret."""
    message = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", without_secrets(message, settings)[:_MAX_MESSAGE_LENGTH])
    return well_formed(f"{settings.name} at {settings.endpoint}: {message}")


def without_secrets(message: str, settings: ModelSettings) -> str:
    others = [*settings.headers.values(), *(value for _, value in parse_qsl(settings.endpoint.query))]
    for secret in (settings.api_key or "", *(word for value in others for word in value.split())):
        if len(secret) >= 8:
            message = message.replace(secret, "[hidden]")
        elif secret and secret == settings.api_key:
            # A placeholder such as "x" also occurs inside ordinary words.
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[hidden]", message)
    return message


def _judge(status: int, text: str, settings: ModelSettings) -> tuple[Failure, str]:
    if status == 402 or _NO_CREDIT.search(text):
        return Failure.REJECTED, "the account is out of credit or quota; check its billing"
    if status in (401, 403) or "API_KEY_INVALID" in text:
        state = "the API key was refused; check" if settings.api_key else "no API key was sent; set"
        variables = settings.api_key_env or f"LINGXI_MODEL_API_KEY, {settings.vendor.upper()}_API_KEY"
        return Failure.REJECTED, f"{state} {variables} or the model's api_key"
    if status == 413 or _OVERFLOW.search(text):
        return Failure.OVERFLOW, "the prompt and max_output_tokens do not fit the context window"
    if status in (404, 405, 501) or 300 <= status < 400:
        return Failure.REJECTED, "check LINGXI_MODEL, LINGXI_MODEL_BASE_URL and LINGXI_MODEL_PROVIDER"
    if 400 <= status < 500 and status not in (408, 409, 425, 429, 498, 499):
        about_limit = re.search("max_(completion_)?tokens", text)
        return Failure.REJECTED, "check the model's max_output_tokens" if about_limit else ""
    return Failure.TRANSIENT, ""


def read_body(text: str) -> tuple[str, int]:
    """The provider's message, and the status that the body implies."""
    try:
        [body, *_] = as_objects(parse(text))
    except ValueError:
        return text.strip() or "no message", 500
    error = as_object(body.get("error")) or body
    said = as_text(error.get("message")) or as_text(error.get("error")) or as_text(error.get("detail"))
    # OpenRouter's own message is only "Provider returned error".
    upstream = as_text(as_object(error.get("metadata")).get("raw"))
    named = _STATUS_OF_TYPE.get(as_text(error.get("code"))) or _STATUS_OF_TYPE.get(as_text(error.get("type")))
    return f"{said or text} {upstream}".strip(), as_index(error.get("code")) or named or 500


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    until = _timestamp(headers.get("retry-after", ""))
    # The server's own date makes the difference immune to a wrong clock here.
    return None if until is None else max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
