"""How a command is to be started so that its calls go through the proxy, and where they go from there."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from glassloop._settings.proxy import is_base_url
from glassloop._util import jsonio
from glassloop._util.ids import new_id
from glassloop._util.jsonio import Object
from glassloop._util.proxied import ANTHROPIC_URL, through_proxy
from glassloop.cli.errors import say

OPENAI_URL = "https://api.openai.com/v1"
GEMINI_URL = "https://generativelanguage.googleapis.com"
OPENROUTER_URL = "https://openrouter.ai/api/v1"
# The variables that clients read for each upstream. If the user has set one of them, the others stay unset,
# because a client that reads several might prefer ours and so change its provider.
_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
    "gemini-litellm": ("GEMINI_API_BASE",),
    "gemini-login": ("CODE_ASSIST_ENDPOINT",),
    "vertex": ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
    "openrouter": ("OPENROUTER_API_BASE",),
    "deepseek": ("DEEPSEEK_API_BASE",),
    "ollama": ("OLLAMA_API_BASE",),
}
_DEFAULT_URLS = {
    "OPENAI_BASE_URL": OPENAI_URL,
    "ANTHROPIC_BASE_URL": ANTHROPIC_URL,
    "GOOGLE_GEMINI_BASE_URL": GEMINI_URL,
}
_HTTP_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
# A string, which stays, or else a comment or a trailing comma.
_BEYOND_JSON = re.compile(
    r"""("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=(?:\s|//[^\n]*\n|/\*.*?\*/)*+[}\]])""", re.DOTALL
)


@dataclass(eq=False, slots=True)
class LaunchPlan:
    command: list[str]
    # The place of the word that names the agent.
    program: int
    # The environment and the directory that the command would have had.
    environment: dict[str, str]
    directory: Path
    service: str
    # The upstreams of the settings. One that has a provider's name takes the place of that provider's own address.
    named: dict[str, str]
    # Runs when the command has ended.
    cleanup: ExitStack
    upstreams: dict[str, str] = field(init=False)
    variables: dict[str, str] = field(default_factory=dict)
    # Where the calls go if a variable is not set. One that is not here then stays unset.
    default_urls: dict[str, str] = field(default_factory=_DEFAULT_URLS.copy)
    dotenv_files: list[Path] = field(default_factory=list)
    _labels: str = ""
    # Stands for the proxy's address in the command and the variables, until its port is known.
    _address: str = field(default_factory=lambda: f"{new_id()}.invalid")

    def __post_init__(self) -> None:
        self.upstreams = {name: url.rstrip("/") for name, url in self.named.items()}

    def at(self, url: str) -> tuple[list[str], dict[str, str]]:
        address = urlsplit(url).netloc
        variables = {name: value.replace(self._address, address) for name, value in self.variables.items()}
        return [word.replace(self._address, address) for word in self.command], variables

    @property
    def home(self) -> Path:
        return Path(self.environment.get("HOME") or Path.home())

    def options(self, *names: str) -> list[tuple[int, str]]:
        """The values that the command gives for an option, each with the place of its word."""
        found = []
        for place, word in enumerate(self.command[self.program + 1 :], self.program + 1):
            name, equals, value = word.partition("=")
            if word == "--":
                break
            if name in names and (equals or place + 1 < len(self.command)):
                found.append((place, value) if equals else (place + 1, self.command[place + 1]))
        return found

    def option(self, *names: str) -> str:
        return next((value for _, value in reversed(self.options(*names))), "")

    def add_arguments(self, *words: str, after: int | None = None) -> None:
        place = (after or self.program) + 1
        self.command[place:place] = words

    def set_defaults(self, variables: dict[str, str]) -> None:
        self.variables |= {name: value for name, value in variables.items() if name not in self.environment}

    def name_session(self, agent: str) -> None:
        """For a coding agent that sends no id of its session. One start of it is one session."""
        self._labels = f"/session={agent}:{new_id()}"

    def route(self, name: str, base_url: str) -> str:
        """Add an upstream, and return the base URL that leads there. A login or a query stays with the client."""
        # Under another `glassloop run --proxy`, going through its proxy too would record each call twice.
        beyond_proxy = through_proxy(base_url.strip())
        login, url, query = _split(beyond_proxy[0] if beyond_proxy else base_url.strip())
        if not is_base_url(url):
            say(f"the base URL for {name} is no http:// or https:// address, so calls to it are not watched")
            return base_url
        name = re.sub(r"[^A-Za-z0-9]+", "-", name)[:48].strip("-") or "upstream"
        names = (name, *(f"{name}-{number}" for number in range(2, len(self.upstreams) + 2)))
        name = next(name for name in names if self.upstreams.setdefault(name, url) == url)
        return f"http://{login}{self._address}{self._labels}/{name}{'/v1' * url.endswith('/v1')}{query}"

    def redirect_variables(self) -> None:
        for name, variables in _VARIABLES.items():
            given = {variable: url for variable in variables if (url := self.environment.get(variable, "").strip())}
            if not given and (found := self.in_dotenv(variables)):
                # A variable of ours would win over the file, and send that provider's key to another.
                say(f"{found}, so calls to it are not watched. To watch them, export it before glassloop run")
            elif not given and (url := self.named.get(name) or self.default_urls.get(variables[0], "")):
                given = {variables[0]: url}
            self.variables |= {variable: self.route(name, url) for variable, url in given.items()}
        if any(name.lower() in _HTTP_PROXIES for name in self.environment):
            listed = self.environment.get("no_proxy") or self.environment.get("NO_PROXY", "")
            direct = listed if listed == "*" else f"{listed},127.0.0.1".lstrip(",")
            self.variables |= {"no_proxy": direct, "NO_PROXY": direct}

    def in_dotenv(self, variables: Sequence[str]) -> str:
        """Says which file that the agent may load sets one of these, if any does."""
        pattern = re.compile(rf"""(?m)^[ \t]*(?:export[ \t]+)?({"|".join(variables)})[ \t]*[=:][ \t"']*[^\s"'#]""")
        files = (self.directory / ".env", self.directory / ".env.local", *self.dotenv_files)
        found = ((file, pattern.search(read_if_there(file))) for file in files)
        return next((f"{file} sets {match[1]}" for file, match in found if match), "")


def read_if_there(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def read_json(path: Path) -> Object:
    return parse_json(read_if_there(path))


def parse_json(text: str) -> Object:
    """Coding agents allow comments and trailing commas in their settings, and report a faulty file themselves."""
    return jsonio.obj(jsonio.loads_or_text(_BEYOND_JSON.sub(lambda found: found[1] or "", text)))


def merged(below: Object, above: Object) -> Object:
    are_tables = (key for key in below.keys() & above.keys() if type(below[key]) is type(above[key]) is dict)
    return below | above | {key: merged(below[key], above[key]) for key in are_tables}


def _split(url: str) -> tuple[str, str, str]:
    """The login with its "@", the URL itself, and the query with its "?"."""
    url, mark, query = url.partition("?")
    found = re.fullmatch(r"(\w+://)([^/]*@)(.*)", url)
    return found[2] if found else "", (found[1] + found[3] if found else url).rstrip("/"), mark + query
