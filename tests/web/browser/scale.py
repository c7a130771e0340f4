"""How long pages take to open in Chromium with 10,000 groups, and with a million dead letters.

`opens` is from the request to the load event. `whole` is until the page has also filled in what it
was still counting or searching. Each is the first visit to a new gateway, and then the median.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from cyclopts import App
from playwright.sync_api import expect

import tenure
from tenure_cluster.local import LocalCluster
from tests.web.browser.chromium import DESKTOP, chromium
from tests.web.gateways import gateway_to

GROUPS_PER_STREAM = 10
REASONS = 7
VISITS = 5
RARE = "the last to die"

app = App(help=__doc__)


async def make_groups(address, count):
    async def make(number):
        stream = f"tenant-{number}"
        for group in range(GROUPS_PER_STREAM):
            await client.declare_group(stream, f"group-{group}")
        await client.publish_many(stream, ["job"] * (1 + number % 50))

    async with tenure.AsyncClient(address, timeout=300) as client:
        await asyncio.gather(*map(make, range(count // GROUPS_PER_STREAM)))


async def make_dead_letters(address, count):
    """Neighbours die for different reasons, so that a shard stores each as a row of its own."""
    async with tenure.AsyncClient(address, timeout=300) as client:
        await client.declare_group("emails", "senders")
        for first in range(0, count, 4000):
            await client.publish_many("emails", [b"job"] * min(4000, count - first))
            for message in await client.poll("emails", "senders", limit=4000):
                reason = (
                    RARE if message.offset == count - 1 else f"error {message.offset % REASONS}"
                )
                await message.fail(reason, confirm=False)


def measure(browser, address, title, urls):
    print(f"\n{title}\n{'':58}{'first: opens':>13}{'whole':>8}{'then: opens':>13}{'slowest':>9}")
    for url in urls:
        with gateway_to(address) as gateway, browser.new_context(viewport=DESKTOP) as profile:
            tab, opens_s = profile.new_page(), []
            for visit in range(1 + VISITS):
                began_at = time.monotonic()
                tab.goto(gateway.url + url)
                opens_s.append(time.monotonic() - began_at)
                if visit == 0:
                    expect(tab.locator("[data-pending], #problem")).to_have_count(
                        0, timeout=120_000
                    )
                    whole_s = time.monotonic() - began_at
                tab.wait_for_timeout(700)  # So that the visits meet different phases of sampling.
        first_s, *later_s = opens_s
        later = f"{statistics.median(later_s):12.2f}s{max(later_s):8.2f}s"
        print(f"{url:58}{first_s:12.2f}s{whole_s:7.1f}s{later}", flush=True)


def redrive_one_reason(browser, address):
    with gateway_to(address) as gateway, browser.new_context(viewport=DESKTOP) as profile:
        tab = profile.new_page()
        tab.goto(f"{gateway.url}/groups/emails/senders")
        tab.locator("#dead li").get_by_role("link", name="Redrive").first.click(timeout=120_000)
        tab.get_by_role("dialog").get_by_role("button").click()
        began_at = time.monotonic()
        expect(tab.get_by_role("status")).to_contain_text("Redrove", timeout=600_000)
        print(
            tab.get_by_role("status").inner_text(), f"It took {time.monotonic() - began_at:.0f} s."
        )


@app.default
def main(*, groups: int = 10_000, letters: int = 1_000_000):
    with tempfile.TemporaryDirectory() as directory:
        if groups:
            with LocalCluster(Path(directory, "groups")) as nodes:
                asyncio.run(make_groups(nodes.address, groups))
                urls = [
                    "/",
                    "/groups",
                    "/groups?q=tenant-77&sort=-oldest",
                    "/groups/tenant-7/group-1",
                ]
                with chromium() as browser:
                    measure(browser, nodes.address, f"{groups:,} groups", [*urls, "/streams"])
        if letters:
            with LocalCluster(Path(directory, "letters")) as nodes:
                asyncio.run(make_dead_letters(nodes.address, letters))
                dead = "/groups/emails/senders?state=dead"
                urls = ["/", dead, f"{dead}&reason={RARE.replace(' ', '+')}"]
                with chromium() as browser:
                    measure(browser, nodes.address, f"{letters:,} dead letters", urls)
                    redrive_one_reason(browser, nodes.address)


if __name__ == "__main__":
    app()
