"""Every page of the console fits a phone, and an accessibility checker finds nothing serious on it.

The pages are found from the routes and by following links, so a new one is checked without being listed here.
"""

import importlib
import pkgutil
from urllib.parse import urlsplit

import msgspec
import pytest
from axe_playwright_python.base import AXE_SCRIPT

from glassloop_server.web import console, monitoring
from glassloop_server.web.navigation import MENU
from tests.support.control import RULE, refund
from tests.support.experiments import experiment
from tests.support.loopback import eventually
from tests.support.processes import Machine, Server
from tests.support.watch import Watch, chat, play_tools, user
from tests.support.wire import Turn

pytestmark = pytest.mark.browser

WIDE, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
# Just above the width at which a table's rows become cards, it has the least room.
NARROW = {"width": 891, "height": 900}
# Text with nowhere to break is what usually pushes a page apart.
LONG = "unbreakable_" * 12

# Code and a message's own table may scroll inside their box. Nothing else may.
TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll("body *")]
  .filter((box) => box === document.documentElement || /auto|scroll/.test(getComputedStyle(box).overflowX))
  .filter((box) => box.scrollWidth > box.clientWidth + 1 && !box.closest("pre, textarea, .message"))
  .map((box) => `${box.cloneNode().outerHTML} is ${box.scrollWidth} px wide`)"""
MIXED_MONEY = r"""() => [...document.querySelectorAll("table:not(.message *)")].flatMap((table) => {
  const cells = [...table.querySelectorAll(":scope > * > tr > td.number")];
  const digits = (cell) => cell.textContent.match(/\$[\d,]+\.(\d+)/)?.[1].length;
  return [...Map.groupBy(cells.filter(digits), (cell) => cell.cellIndex).values()]
    .filter((column) => new Set(column.map(digits)).size > 1)
    .map((column) => `a column has money in two formats: ${column.map((cell) => cell.textContent.trim())}`);
})"""
SERIOUS = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations
  .filter(({impact}) => ["serious", "critical"].includes(impact))
  .map(({id, nodes}) => `${id} at ${nodes[0].html.slice(0, 200)}: ${nodes[0].failureSummary}`)"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """What other tests have stored would make the pages differ from one run of the suite to the next."""
    with Server(Machine(tmp_path_factory.mktemp("server"))) as server:
        yield server


def page_routes():
    modules = [
        importlib.import_module(item.name) for item in pkgutil.iter_modules(console.__path__, f"{console.__name__}.")
    ]
    routers = [module.router for module in (*modules, monitoring) if hasattr(module, "router")]
    routes = [route for router in routers for route in router.routes if "GET" in route.methods]
    # An attachment is a picture or a sound, and no page.
    return [route for route in routes if "/attachments/" not in route.path]


def faults_of(page, looks=((WIDE, "light"), (PHONE, "dark"))):
    """Each check takes a while, so two looks cover both widths and both themes."""
    page.evaluate(AXE_SCRIPT)
    faults = [f"{page.url}: {fault}" for fault in page.evaluate(MIXED_MONEY)]
    page.set_viewport_size(NARROW)
    faults += [f"{page.url}, {NARROW['width']} px: {fault}" for fault in page.evaluate(TOO_WIDE)]
    for size, theme in looks:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=theme)
        found = page.evaluate(TOO_WIDE) + page.evaluate(SERIOUS)
        faults += [f"{page.url}, {theme}, {size['width']} px: {fault}" for fault in found]
    return faults


def test_the_frame_passes_in_the_other_two_looks_and_the_checks_notice_a_fault(page):
    page.goto("/approvals")
    assert faults_of(page, ((WIDE, "dark"), (PHONE, "light"))) == []
    broken = "<select></select><svg width=600></svg><table><tr><td class=number>$1.00<tr><td class=number>$0.0100"
    page.locator("main").evaluate("(main, broken) => main.innerHTML = broken", broken)
    faults = " ".join(faults_of(page))
    assert "select-name" in faults
    assert "two formats" in faults
    assert "390 px: <html" in faults


def test_each_page_of_a_new_server_opens_and_fits(page):
    page.set_viewport_size(PHONE)
    for entry in (entry for group in MENU.values() for entry in group):
        assert page.goto(entry.path).status == 200, entry.path
        assert page.locator("h1").count() == 1, entry.path
        assert page.locator("main .empty").count(), f"{entry.path} does not say what to do next"
        assert page.evaluate(TOO_WIDE) == [], entry.path


def fill(server, stage):
    """Stores something for each page to show. Returns the addresses that no link leads to."""
    for version in ("v1", f"v2-{LONG}"):
        watch = Watch(service=f"shop-{LONG}", version=version)
        messages = play_tools([(f"get_{LONG}", {"id": LONG}, {"error": LONG})] * 4, messages=[user(LONG)], user=LONG)
        chat([*messages, user("Thank you")], Turn(f"# {LONG}\n\n`{LONG}` and **more**"), user=LONG)
        server.store(telemetry := watch.at_exit())
        first = telemetry.runs[0]["glassloop.run.id"]
        server.send(f"runs/{first}/scores", name="outcome", value=version == "v1").raise_for_status()
    server.send("datasets/made/items", add=[{"input": LONG, "expected": LONG}]).raise_for_status()
    tried = []
    for name, cost in (("old", 0.0002), (LONG[:60], 0.3)):
        trials = [{"cost": cost * n, "output": LONG, "scores": {"correct": n % 2}} for n in range(1, 6)]
        made = msgspec.to_builtins(experiment(name, trials))
        tried.append(made["header"]["id"])
        server.http.put(f"/api/experiments/{tried[-1]}", json=made | {"trials": []}).raise_for_status()
        server.http.post(f"/api/experiments/{tried[-1]}/trials", json=made["trials"]).raise_for_status()
    scene = stage(RULE)
    scene.start(chat, [user(f"Where is {LONG}?")], refund())
    (approval,) = eventually(scene.waiting)
    eventually(lambda: server.store(scene.watch.so_far()) == approval["run_id"])
    server.get("runs")
    return [
        f"/runs/{approval['run_id']}",
        f"/runs/{approval['run_id']}/stop",
        f"/runs/{first}?call=2&view=cost",
        f"/runs/{first}/context",
        f"/runs/{first}/why",
        f"/runs/{first}/beside/{approval['run_id']}",
        f"/compare?a=v1&b=v2-{LONG}",
        f"/experiments/{tried[1]}?baseline={tried[0]}",
        "/?limit=many",
    ]


def test_every_page_fits_a_phone_and_passes_the_checker(page, server, stage):
    routes, faults = page_routes(), []
    addresses = [*fill(server, stage), *(route.path for route in routes if not route.param_convertors)]
    unseen = [route for route in routes if route.param_convertors]

    def is_first_of_its_route(address):
        route = next((route for route in routes if route.path_regex.match(urlsplit(address).path)), None)
        return route in unseen and not unseen.remove(route)

    for address in addresses:
        is_first_of_its_route(address)
    for address in addresses:
        if not server.http.get(address).headers.get("content-type", "").startswith("text/html"):
            continue
        assert page.goto(address).status < 500, address
        faults += faults_of(page)
        links = page.locator("main a[href^='/']").evaluate_all("links => links.map((a) => a.getAttribute('href'))")
        addresses += filter(is_first_of_its_route, links)

    assert not faults, "\n".join(faults)
    assert [route.path for route in unseen] == [], "No link leads to these. Give them something to show in `fill`."
