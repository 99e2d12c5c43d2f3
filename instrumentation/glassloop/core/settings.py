"""`glassloop.toml` and the environment. docs/settings.md is the reference."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

Dollars = Annotated[float, Meta(ge=0, le=1e9)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
ContentMode = Literal["DEFAULT", "NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"]
_CONTENT_MODES: dict[str, ContentMode] = {
    "": "DEFAULT",
    "NO_CONTENT": "NO_CONTENT",
    "SPAN_ONLY": "SPAN_ONLY",
    "EVENT_ONLY": "EVENT_ONLY",
    "SPAN_AND_EVENT": "SPAN_AND_EVENT",
    # Older instrumentations that share this variable take a boolean.
    "FALSE": "NO_CONTENT",
    "TRUE": "DEFAULT",
}


class SettingsError(Exception):
    pass


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Price(Section, frozen=True):
    """US dollars for a million tokens. Cache traffic with no price of its own costs as much as input."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class ModelPrices(Price, frozen=True):
    tiers: dict[str, Price] = {}


class ToolSettings(Section, frozen=True):
    error_patterns: tuple[str, ...] = ()
    output_tools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_patterns(self.error_patterns)


class PrivacySettings(Section, frozen=True):
    redact: tuple[Literal["email", "phone", "card"], ...] = ()
    patterns: tuple[str, ...] = ()
    # "module:name" of a function from text to text.
    function: str = ""
    attachment_megabytes: Annotated[float, Meta(ge=0, le=1000)] = 20.0

    def __post_init__(self) -> None:
        _check_patterns(self.patterns)


class IdentitySettings(Section, frozen=True):
    """Where to look for each, in order."""

    user: tuple[Annotated[str, Meta(pattern="^(provider|(header|baggage):.+)$")], ...] = ("provider",)
    conversation: tuple[Annotated[str, Meta(pattern="^(thread|(header|baggage):.+)$")], ...] = ("thread",)


def _check_patterns(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"the pattern {pattern!r} is no regular expression: {error}") from None


class RunSettings(Section, frozen=True):
    heartbeat_seconds: Seconds = 5.0
    idle_seconds: Seconds = 300.0


class ExportSettings(Section, frozen=True):
    exit_seconds: Seconds = 0.5
    spool_megabytes: Annotated[float, Meta(gt=0, le=1e6)] = 256.0


class Settings(Section, frozen=True):
    prices: dict[str, ModelPrices] = {}
    tools: ToolSettings = ToolSettings()
    privacy: PrivacySettings = PrivacySettings()
    identity: IdentitySettings = IdentitySettings()
    runs: RunSettings = RunSettings()
    export: ExportSettings = ExportSettings()


def home() -> Path:
    if chosen := os.environ.get("GLASSLOOP_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "glassloop").expanduser()


def settings_path() -> Path | None:
    if chosen := os.environ.get("GLASSLOOP_CONFIG"):
        return Path(chosen).expanduser().absolute()
    default = Path("glassloop.toml")
    return default.absolute() if default.exists() else None


def load_settings() -> Settings:
    path = settings_path()
    if path is None:
        return Settings()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_prices(document.get("prices"))
        return msgspec.convert(document, Settings, strict=False)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _check_prices(prices: object) -> None:
    """One by one, because msgspec's own message does not say which model is at fault."""
    for model, price in prices.items() if isinstance(prices, dict) else ():
        try:
            msgspec.convert(price, ModelPrices, strict=False)
        except msgspec.ValidationError as error:
            hint = "; a name with a dot in it needs quotes" if "unknown field" in str(error) else ""
            raise msgspec.ValidationError(f"the prices of {model!r}: {error}{hint}") from None


def content_mode() -> ContentMode:
    value = os.environ.get(CONTENT_VARIABLE, "").strip()
    if value.upper() not in _CONTENT_MODES:
        raise SettingsError(f"{CONTENT_VARIABLE} is {value!r}; use NO_CONTENT, SPAN_ONLY, EVENT_ONLY or SPAN_AND_EVENT")
    return _CONTENT_MODES[value.upper()]
