"""How `glassloop run --proxy` starts each command. No coding agent is started here, and no URL is contacted."""

import json
import tomllib
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from glassloop.cli.proxy_clients import plan_launch

PROXY = "http://127.0.0.1:1"


@pytest.fixture
def launch(tmp_path):
    """`files` are under ~ or in the project. None of them may change."""

    def launch(command, files=None, named=None, **environment):
        paths = {
            tmp_path / (name.replace("~", "home") if "~" in name else f"project/{name}"): name for name in files or {}
        }
        for path, name in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(files[name])
        environment["HOME"] = str(tmp_path / "home")
        plan = plan_launch(command.split(), environment, tmp_path / "project", named or {}, cleanup)
        cleanup.callback(lambda: [path.read_text() == files[name] or pytest.fail(name) for path, name in paths.items()])
        words, variables = plan.at(PROXY)
        return SimpleNamespace(command=words, variables=variables, upstreams=plan.upstreams, service=plan.service)

    with ExitStack() as cleanup:
        launch.end = cleanup.close
        yield launch


def test_with_no_base_urls_calls_go_to_the_providers(launch):
    started = launch("node --env-file .keys agent.js")
    assert (started.service, started.command) == ("agent", ["node", "--env-file", ".keys", "agent.js"])
    assert started.upstreams == {
        "openai": "https://api.openai.com/v1",
        "anthropic": "https://api.anthropic.com",
        "gemini": "https://generativelanguage.googleapis.com",
    }
    assert started.variables["OPENAI_BASE_URL"] == f"{PROXY}/openai/v1"
    assert started.variables["ANTHROPIC_BASE_URL"] == f"{PROXY}/anthropic"
    assert started.variables["ENABLE_TOOL_SEARCH"] == "true"


def test_each_variable_leads_to_where_it_pointed(launch):
    started = launch(
        "./agent",
        named={"anthropic": "https://named.example", "gemini": "https://named.example"},
        OPENAI_API_BASE="https://me:pw@one.example/ai/v1/?version=2",
        ANTHROPIC_BASE_URL="https://two.example",
        AZURE_OPENAI_ENDPOINT="https://three.example/",
        OTEL_SERVICE_NAME="shop",
        https_proxy="http://gateway.example",
        NO_PROXY="inside.example",
    )
    assert started.service == "shop"
    assert started.variables == {
        "OPENAI_API_BASE": "http://me:pw@127.0.0.1:1/openai/v1?version=2",
        "ANTHROPIC_BASE_URL": f"{PROXY}/anthropic-2",
        "GOOGLE_GEMINI_BASE_URL": f"{PROXY}/gemini",
        "AZURE_OPENAI_ENDPOINT": f"{PROXY}/azure",
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "inside.example,127.0.0.1"),
    }
    assert started.upstreams == {
        "openai": "https://one.example/ai/v1",
        "anthropic": "https://named.example",
        "anthropic-2": "https://two.example",
        "gemini": "https://named.example",
        "azure": "https://three.example",
    }


def test_a_base_url_that_is_in_dotenv_or_is_no_url_is_left_alone_and_reported(launch, capsys):
    dotenv = (
        "\ufeffexport OPENAI_BASE_URL='https://other.example'\n# GOOGLE_GEMINI_BASE_URL=x\nGOOGLE_GEMINI_BASE_URL=\n"
    )
    started = launch("node agent.js", {".env": dotenv}, ANTHROPIC_BASE_URL="gateway.example")
    assert "OPENAI_BASE_URL" not in started.variables
    assert (started.variables["ANTHROPIC_BASE_URL"], list(started.upstreams)) == ("gateway.example", ["gemini"])
    said = capsys.readouterr().err
    assert ".env sets OPENAI_BASE_URL" in said
    assert "anthropic is no http" in said


def test_claude_code_keeps_the_users_choices(launch, capsys):
    assert launch("claude", ENABLE_TOOL_SEARCH="false").variables.keys() >= {"_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"}
    assert "ENABLE_TOOL_SEARCH" not in launch("claude", ENABLE_TOOL_SEARCH="false").variables
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://gateway.example"}})
    started = launch("npx -y @anthropic-ai/claude-code@latest -p hi", {"~/.claude/settings.json": settings})
    assert (started.service, started.command[3], started.command[5:]) == ("claude-code", "--settings", ["-p", "hi"])
    assert json.loads(started.command[4]) == {"env": {"ANTHROPIC_BASE_URL": f"{PROXY}/anthropic"}}
    assert started.upstreams["anthropic"] == "https://gateway.example"
    assert "ENABLE_TOOL_SEARCH" not in started.variables

    started = launch("claude", {".claude/settings.json": settings.replace("gateway", "untrusted")})
    assert "untrusted" not in str(started)
    assert "not watched" in capsys.readouterr().err


PROVIDERS = '[model_providers.a]\nbase_url = "https://a.example/v1"\n[profiles.work]\nmodel_provider = "a"'
LOGIN = json.dumps({"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "tokens": {}})


@pytest.mark.parametrize(
    ("arguments", "files", "key", "upstream"),
    [
        ("", {"auth.json": LOGIN}, "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        ("", {"auth.json": '{"OPENAI_API_KEY": "k"}'}, "openai_base_url", "https://env.example/v1"),
        ("", {"config.toml": 'openai_base_url = "https://own.example"'}, "openai_base_url", "https://own.example"),
        ("--profile work", {"config.toml": PROVIDERS}, "model_providers.a.base_url", "https://a.example/v1"),
        (
            "exec -c model_provider=a hi",
            {"config.toml": PROVIDERS},
            "model_providers.a.base_url",
            "https://a.example/v1",
        ),
        ("--config=openai_base_url=https://flag.example", {}, "openai_base_url", "https://flag.example"),
    ],
)
def test_codex_is_pointed_at_the_proxy_for_the_provider_that_it_would_use(launch, arguments, files, key, upstream):
    files = {f"~/.codex/{name}": text for name, text in files.items()}
    started = launch(f"codex {arguments}", files, OPENAI_BASE_URL="https://env.example/v1")
    last = len(started.command) - started.command[::-1].index("-c")
    given_key, _, url = started.command[last].partition("=")
    assert given_key == key
    assert started.upstreams[tomllib.loads(f"a = {url}")["a"].split("/")[3]] == upstream
    assert started.command[: last - 1] + started.command[last + 1 :] == f"codex {arguments}".split()
    assert not any("--config" in word for word in started.command[last:])


@pytest.mark.parametrize(
    ("method", "key", "upstream"),
    [("chatgpt", "k", "https://chatgpt.com/backend-api/codex"), ("api", "", "https://env.example/v1")],
)
def test_codex_goes_where_its_forced_login_leads(launch, method, key, upstream):
    files = {"~/.codex/config.toml": f'forced_login_method = "{method}"'}
    started = launch("codex", files, OPENAI_BASE_URL="https://env.example/v1", OPENAI_API_KEY=key)
    assert started.upstreams[tomllib.loads(started.command[2])["openai_base_url"].split("/")[3]] == upstream


def test_gemini_cli_gets_a_way_to_log_in_only_if_it_has_none(launch, tmp_path):
    files = {"~/.gemini/settings.json": '{"theme": "dark", // Mine.\n}', "~/.gemini/GEMINI.md": "Be brief."}
    own = Path(launch("gemini", files, GEMINI_API_KEY="k").variables["GEMINI_CLI_HOME"], ".gemini")
    settings = {"theme": "dark", "security": {"auth": {"selectedType": "gemini-api-key"}}}
    assert json.loads((own / "settings.json").read_text()) == settings
    assert (own / "GEMINI.md").read_text() == "Be brief."
    (own / "projects.json").write_text("new")
    launch.end()
    assert not own.exists()
    assert (tmp_path / "home/.gemini/projects.json").read_text() == "new"

    started = launch("gemini", {"~/.gemini/settings.json": json.dumps(settings)}, GEMINI_API_KEY="k")
    assert "GEMINI_CLI_HOME" not in started.variables
    assert started.variables["CODE_ASSIST_ENDPOINT"].startswith(f"{PROXY}/session=gemini-cli:")


def test_opencodes_own_providers_are_redirected(launch):
    own = '{"provider": {"own": {"options": {"baseURL": "%s", /* "//" */ "apiKey": "k",},},},}'
    files = {"~/.config/opencode/opencode.json": own % "https://global.example", "opencode.jsonc": own % "{env:URL}/v1"}
    variables = {"URL": "https://a.example", "GEMINI_API_KEY": "k", "OPENCODE_CONFIG_CONTENT": '{"theme": "dark"}'}
    started = launch("opencode run hi", files, **variables)
    providers = {
        name: {"options": {"baseURL": f"{PROXY}/{path}"}} for name, path in [("google",) * 2, ("own", "own/v1")]
    }
    assert json.loads(started.variables["OPENCODE_CONFIG_CONTENT"]) == {"theme": "dark", "provider": providers}
    assert started.upstreams["own"] == "https://a.example/v1"


def test_aiders_own_base_url_is_not_overridden_by_openais(launch):
    started = launch("python -m aider --openai-api-base https://a.example/v1 --yes")
    assert started.command[5:] == ["--openai-api-base", started.variables["OPENAI_API_BASE"], "--yes"]
    assert started.upstreams["openai"] == "https://a.example/v1"
    assert "OPENAI_BASE_URL" not in started.variables
