import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.control import Scene
from tests.support.processes import Machine, Server


@pytest.fixture(scope="session")
def spare_server(tmp_path_factory):
    with Server(Machine(tmp_path_factory.mktemp("spare"))) as server:
        yield server


@pytest.fixture
def empty_server(spare_server):
    """A server with no runs and the default settings. Emptying one is much cheaper than starting one.

    It keeps earlier tests' audit entries, erasures and experiments, so a test that counts those needs its own.
    """
    server, settings = spare_server, spare_server.machine.directory / "glassloop.toml"
    if runs := server.get("runs", limit=10_000):
        for run in runs:
            server.send(f"runs/{run['id']}/pin", "DELETE")
        settings.write_text("[retention]\nrun_days = 1e-9")
        # Rows are stamped to the second.
        time.sleep(1.1)
        server.send("prune").raise_for_status()
    settings.write_text("[retention]")
    assert server.get("runs") == []
    return server


@pytest.fixture
def stage(server, watch, monkeypatch):
    scenes, pool = [], ThreadPoolExecutor()

    def stage(toml, server=server, url=None, **options):
        monkeypatch.setenv("GLASSLOOP_SERVER", url or server.url)
        scenes.append(Scene(server, pool, toml, **options))
        return scenes[-1]

    yield stage
    for scene in scenes:
        scene.watch.engine.close()
        scene.supervision.close(0.1)
    pool.shutdown(wait=False)
