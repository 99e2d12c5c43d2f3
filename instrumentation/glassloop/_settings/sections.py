"""`Settings`, and the sections that are too small for a module of their own."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from glassloop._settings.base import Dollars, Seconds, Section, Url, check_patterns
from glassloop._settings.conduct import ConductSettings
from glassloop._settings.control import ControlSettings
from glassloop._settings.detectors import DetectorSettings
from glassloop._settings.policies import BudgetSettings, GuardSettings
from glassloop._settings.proxy import ProxySettings
from glassloop._settings.quality import JudgeSettings, QualitySettings
from glassloop._settings.retention import RetentionSettings, SamplingSettings


class Price(Section, frozen=True):
    """Prices are US dollars per million tokens. Cache reads and writes with no price cost as much as input."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class ModelPrices(Price, frozen=True):
    tiers: dict[str, Price] = {}


class TextAction(Section, frozen=True):
    """A form in which the model writes an action as text."""

    # It is searched for in a reply. Its groups `name` and `arguments` are optional.
    pattern: str
    name: str = ""
    # It matches the start of the message that brings the result. Without it, any next message is the result.
    result: str = ""

    def __post_init__(self) -> None:
        check_patterns((self.pattern, self.result))
        if re.search(self.pattern, ""):
            raise ValueError(f"the pattern {self.pattern!r} matches any reply, even an empty one")


class ToolSettings(Section, frozen=True):
    error_patterns: tuple[str, ...] = ()
    output_tools: tuple[str, ...] = ()
    text_actions: tuple[TextAction, ...] = ()

    def __post_init__(self) -> None:
        check_patterns(self.error_patterns)


class PrivacySettings(Section, frozen=True):
    redact: tuple[Literal["email", "phone", "card"], ...] = ()
    patterns: tuple[str, ...] = ()
    # A function from text to text, named as "module:function".
    function: str = ""
    attachment_megabytes: Annotated[float, Meta(ge=0, le=1000)] = 20.0

    def __post_init__(self) -> None:
        check_patterns(self.patterns)


_UserSource = Annotated[
    str, Meta(pattern="^(provider|(header|baggage):.+)$", description="provider, header:NAME or baggage:KEY")
]
_ConversationSource = Annotated[
    str, Meta(pattern="^(thread|(header|baggage):.+)$", description="thread, header:NAME or baggage:KEY")
]


class IdentitySettings(Section, frozen=True):
    """Each field lists the places to look for that id, in order."""

    user: tuple[_UserSource, ...] = ("provider",)
    conversation: tuple[_ConversationSource, ...] = ("thread",)


class RunSettings(Section, frozen=True):
    heartbeat_seconds: Seconds = 5.0
    idle_seconds: Seconds = 300.0


class ExportSettings(Section, frozen=True):
    exit_seconds: Seconds = 0.5
    spool_megabytes: Annotated[float, Meta(gt=0, le=1e6)] = 256.0

    @property
    def closing_seconds(self) -> float:
        """Closing waits for the server twice, and then for the endpoint."""
        return 3 * self.exit_seconds


class FleetSettings(Section, frozen=True):
    follow: bool = False


class AlertSettings(Section, frozen=True):
    # The server posts here when a problem that was marked as fixed returns.
    webhook: Url = ""


class Settings(Section, frozen=True):
    prices: dict[str, ModelPrices] = {}
    tools: ToolSettings = ToolSettings()
    privacy: PrivacySettings = PrivacySettings()
    identity: IdentitySettings = IdentitySettings()
    runs: RunSettings = RunSettings()
    export: ExportSettings = ExportSettings()
    detectors: DetectorSettings = DetectorSettings()
    guards: GuardSettings = GuardSettings()
    conduct: ConductSettings = ConductSettings()
    budgets: BudgetSettings = BudgetSettings()
    fleet: FleetSettings = FleetSettings()
    control: ControlSettings = ControlSettings()
    proxy: ProxySettings = ProxySettings()
    quality: QualitySettings = QualitySettings()
    judge: JudgeSettings = JudgeSettings()
    sampling: SamplingSettings = SamplingSettings()
    retention: RetentionSettings = RetentionSettings()
    alerts: AlertSettings = AlertSettings()
