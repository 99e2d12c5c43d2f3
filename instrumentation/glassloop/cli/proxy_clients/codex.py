"""Codex takes its base URL from its configuration, which `-c` overrides for one start."""

import tomllib
from contextlib import suppress
from pathlib import Path

from glassloop._util import jsonio
from glassloop._util.jsonio import Object, obj, string
from glassloop.cli.errors import say
from glassloop.cli.proxy_clients.plan import OPENAI_URL, LaunchPlan, merged, read_if_there, read_json

_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"


def configure(plan: LaunchPlan) -> None:
    home = Path(plan.environment.get("CODEX_HOME") or plan.home / ".codex")
    config = _configuration(plan, home)
    provider = string(config.get("model_provider")) or "openai"
    if provider == "openai":
        key, url = "openai_base_url", string(config.get("openai_base_url")) or _default_url(plan, home, config)
    else:
        key = f"model_providers.{provider}.base_url"
        url = string(obj(obj(config.get("model_providers")).get(provider)).get("base_url"))
    if not url:
        say(f"Codex's provider {provider} has no base_url in its configuration, so its calls are not watched")
        return
    # A subcommand's own -c options would replace one that stands before it, so ours goes after the last.
    place = max((place for place, _ in plan.options("-c", "--config")), default=None)
    plan.add_arguments("-c", f"{key}={jsonio.dumps(plan.route(provider, url)).decode()}", after=place)


def _default_url(plan: LaunchPlan, home: Path, config: Object) -> str:
    """A ChatGPT login goes to an address of its own, and its token must go to no other."""
    login = read_json(home / "auth.json")
    has_key = login.get("OPENAI_API_KEY") and not string(login.get("auth_mode")).startswith("chatgpt")
    # With no file and no key, the login is in the system's keyring, where we cannot look.
    uses_key = (
        plan.environment.get("CODEX_API_KEY") or has_key or (not login and plan.environment.get("OPENAI_API_KEY"))
    )
    method = string(config.get("forced_login_method")) or ("api" if uses_key else "chatgpt")
    if method == "chatgpt":
        return _CHATGPT_URL
    return plan.environment.get("OPENAI_BASE_URL") or plan.named.get("openai", OPENAI_URL)


def _configuration(plan: LaunchPlan, home: Path) -> Object:
    config = _parse(read_if_there(home / "config.toml"))
    overrides: Object = {}
    for _, setting in plan.options("-c", "--config"):
        key, _, value = setting.partition("=")
        # Codex takes a value that is no TOML as a string.
        overrides = merged(overrides, _parse(setting) or _parse(f"{key}={jsonio.dumps(value.strip()).decode()}"))
    if profile := plan.option("-p", "--profile") or string(merged(config, overrides).get("profile")):
        config = merged(config, obj(obj(config.get("profiles")).get(profile)))
        config = merged(config, _parse(read_if_there(home / f"{profile}.config.toml")))
    return merged(config, overrides)


def _parse(text: str) -> Object:
    """Codex reports a faulty file itself."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return {}
