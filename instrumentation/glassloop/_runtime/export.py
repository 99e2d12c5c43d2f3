"""Set up this process's export from its environment."""

import os
from collections.abc import Callable
from urllib.parse import unquote

from glassloop._model import names
from glassloop._model.records import Agent
from glassloop._otel.destination import Destination, find_destination
from glassloop._otel.exit_summary import DIRECTORY_VARIABLE
from glassloop._otel.exporter import Exporter
from glassloop._otel.pacing import Turns
from glassloop._otel.resource import describe_process
from glassloop._runtime.subscribers import subscribers
from glassloop._settings.loading import ContentMode, read_or
from glassloop._settings.sections import Settings
from glassloop._util.faults import warn_once
from glassloop._util.home import home
from glassloop._util.proxied import URL_VARIABLE

# Tags for every run of the process, with commas between them, and percent-encoded where need be.
TAGS_VARIABLE = "GLASSLOOP_TAGS"

# A process has one GIL, so the threads of all its exporters take turns with each other.
turns = Turns()


class ProcessExport:
    def __init__(
        self, settings: Settings, content: ContentMode, on_tick: Callable[[], None], service: str = "", origin: str = ""
    ) -> None:
        destination = read_or(find_destination, Destination("recorded"), "keeping the data on this machine")
        resource = describe_process() | ({names.SERVICE_NAME: service} if service else {})
        if origin:
            resource[names.ORIGIN] = origin
        if service or URL_VARIABLE in os.environ:
            resource[names.PROXY] = "true"
        tags = tuple(unquote(tag.strip()) for tag in os.environ.get(TAGS_VARIABLE, "").split(",") if tag.strip())
        self.agent = Agent(str(resource[names.SERVICE_NAME]), str(resource.get("service.version", "")), tags)
        self.keeps_content = content != "NO_CONTENT" and destination.takes_content
        self.exporter = Exporter(destination, home(), settings, resource, content, on_tick, subscribers, turns)
        self._notice = destination.content_notice() if content == "DEFAULT" and not destination.takes_content else ""

    def start(self) -> None:
        self.exporter.start()
        # `glassloop run` says this in its own last line.
        if self._notice and DIRECTORY_VARIABLE not in os.environ:
            warn_once("no_content", self._notice)
        if self._notice and any(wants_content for *_, wants_content in subscribers):
            warn_once("no content for processors", f"content=True has no effect while {self._notice}")
