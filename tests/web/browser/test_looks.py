"""Every page, wide and narrow, while the cluster is empty, busy and broken.

With SCREENSHOTS set to a directory, each is also saved there, light and dark, for a person to look
at. Colours change nothing that is checked here.
"""

import os
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

import tenure
from tests.waiting import PATIENCE, until
from tests.web.browser.chromium import PHONE, SMALL_LAPTOP
from tests.web.gateways import gateway_to
from tests.web.jobs import kill

SCREENSHOTS = os.environ.get("SCREENSHOTS")
LOOKS = {"light": {}, "narrow": {"viewport": PHONE}}
LOOKS |= {"dark": {"color_scheme": "dark"}} if SCREENSHOTS else {}
LISTS = {name: f"/{name}" for name in ("groups", "streams", "schedules", "cluster")}
LISTS |= {"overview": "/"}
LONG = "a-very-long-name" * 12
FAULTS = """() => {
  const page = document.documentElement, faults = [];
  if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
  if (document.querySelectorAll("h1").length !== 1) faults.push("there is not one main heading");
  const ids = [...document.querySelectorAll("[id]")].map((each) => each.id);
  if (new Set(ids).size < ids.length) faults.push("an id is used twice");
  for (const control of document.querySelectorAll("a, button, textarea, input")) {
    if (!control.checkVisibility()) continue;
    const name = control.ariaLabel || control.labels?.[0]?.innerText || control.textContent.trim();
    if (!name) faults.push(`nothing names ${control.outerHTML}`);
    const isCutOff = control.getBoundingClientRect().right > page.clientWidth;
    if (isCutOff && !control.closest(".scroll")) faults.push(`${name} is cut off`);
  }
  const plots = [...document.querySelectorAll(".plot")].map((each) => each.getBoundingClientRect());
  if (plots.length && plots[0].left < plots[1].left - 99 && plots[0].top !== plots[1].top) {
    faults.push("the charts do not line up");
  }
  return faults;
}"""


def look_at(tabs, state, pages):
    for name, url in pages.items():
        for look, tab in tabs.items():
            assert tab.goto(url).status != 500
            assert tab.evaluate(FAULTS) == [], (state, name, look)
            if SCREENSHOTS:
                tab.screenshot(path=Path(SCREENSHOTS, f"{state}-{name}-{look}.png"), full_page=True)


def test_every_page_fits_its_screen_and_names_its_controls(cluster, open_tab):
    with tenure.Client(cluster.address) as client, gateway_to(cluster.address) as gateway:
        tabs = {look: open_tab(gateway, **options) for look, options in LOOKS.items()}
        look_at(tabs, "empty", LISTS)
        client.declare_group("emails", "senders")
        look_at(tabs, "empty", {"group": "/groups/emails/senders", "stream": "/streams/emails"})

        demo = [sys.executable, "-m", "tenure_cluster", "demo", "traffic"]
        with subprocess.Popen([*demo, "--address", cluster.address, "--seconds", "200"]) as traffic:
            try:
                hooks = ("demo.webhooks", "deliveries")
                until(lambda: client.ledgers().get(hooks, tenure.Ledger()).dead)
                letter, group = next(client.dead_letters(*hooks)), "/groups/{}/{}".format(*hooks)
                pages = LISTS | {"group": f"{group}?state=dead", "stream": "/streams/demo.orders"}
                pages["job"] = f"{group}/jobs/{letter.shard}/{letter.offset}"
                look_at(tabs, "busy", pages | {"limits": f"{group}/limits"})
                laptop = open_tab(gateway, viewport=SMALL_LAPTOP)
                look_at({"laptop": laptop}, "busy", {"overview": "/", "group": group})
            finally:
                traffic.terminate()
                traffic.wait(PATIENCE)

        [receipt] = kill(client, LONG, [LONG * 20], LONG, key=LONG * 5, headers={LONG: LONG})
        client.declare_schedule(LONG, LONG, every=3600, payload=LONG)
        of_long = {"group": f"/groups/{LONG}/{LONG}?state=dead", "stream": f"/streams/{LONG}"}
        of_long["job"] = f"/groups/{LONG}/{LONG}/jobs/{receipt.shard}/0"
        of_long["discard"] = f"/groups/{LONG}/{LONG}/discard?reason={LONG * 20}"
        look_at({"narrow": tabs["narrow"]}, "long", LISTS | of_long)

        cluster.kill("b")
        cluster.kill("c")
        tabs["light"].goto("/")
        expect(tabs["light"].locator("#attention")).to_contain_text("4 shards have no leader")
        expect(tabs["light"].locator("#stale")).to_be_visible()
        tabs["light"].goto(pages["group"])
        expect(tabs["light"].locator("#stale")).to_be_visible()
        look_at(tabs, "broken", pages | {"missing": "/nowhere"})


def test_the_cluster_page_keeps_up_with_moves_among_many_nodes(cluster, open_tab):
    with tenure.Client(cluster.address) as client, gateway_to(cluster.address) as gateway:
        tabs = {look: open_tab(gateway, **options) for look, options in LOOKS.items()}
        watching = open_tab(gateway)
        watching.goto("/cluster")
        for name, zone in zip("abc", ("east", "north", "west"), strict=True):
            client.update_node(name, zone=zone)
        client.add_node("d", cluster.reserve("d"), zone="east")
        client.remove_node("a")
        expect(watching.locator("#node-a")).to_contain_text("Retiring")
        expect(watching.locator("#moves")).to_contain_text("Waiting for d")
        look_at(tabs, "moving", {"cluster": "/cluster", "overview": "/"})

        cluster.join("d")
        expect(watching.locator("#events")).to_contain_text("Node a was removed")
        expect(watching.locator("#moves, #node-a")).to_have_count(0)

        for name in ("e", "f", "g", "h", LONG[:60]):
            client.add_node(name, cluster.reserve(name), zone=name)
        client.update_cluster(shards=12)
        expect(watching.locator("#moves footer")).to_contain_text("more")
        look_at(tabs, "crowded", {"cluster": "/cluster"})
