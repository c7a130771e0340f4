"""An incident from end to end, on three nodes."""

import threading
from collections import Counter

from playwright.sync_api import expect

import tenure
from tests.waiting import PATIENCE, until
from tests.web.gateways import gateway_to

REFUSED = "ConnectionRefusedError: the mail server is down"
MALFORMED = "ValueError: the address has no @"


class Mailer:
    """A worker whose mail server can be down, and which sends only as many as it is allowed."""

    def __init__(self, client):
        self.is_server_up, self.allowance, self.sent = False, threading.Semaphore(0), Counter()
        self.messages = client.consume("emails", "senders", prefetch=4)

    def send(self, address):
        if "@" not in address:
            raise ValueError("the address has no @")
        if not self.is_server_up:
            raise ConnectionRefusedError("the mail server is down")
        assert self.allowance.acquire(timeout=2 * PATIENCE)
        self.sent[address] += 1

    def work(self):
        for message in self.messages:
            try:
                self.send(message.text)
            except (ValueError, OSError) as error:
                error.args = (f"{type(error).__name__}: {error}",)
                message.fail(error)
            else:
                message.complete()


def test_dead_letters_are_read_redriven_by_reason_and_drain_through_a_failover(cluster, open_tab):
    addresses = [f"customer-{number}@example.com" for number in range(360)]
    with tenure.Client(cluster.address) as client, gateway_to(cluster.address) as gateway:
        client.declare_stream("emails", shards=3)
        mailer = Mailer(client)
        with mailer.messages:
            threading.Thread(target=mailer.work, daemon=True).start()
            tab = open_tab(gateway)
            tab.goto("/")
            expect(tab.get_by_text("Nothing needs attention")).to_be_visible()
            client.publish_many("emails", [*addresses[:300], *["nobody"] * 7])

            # The overview shows them without a reload, and links to their reasons.
            finding = tab.locator("#attention li", has_text="307 new dead letters")
            expect(finding).to_contain_text("emails/senders")
            finding.get_by_role("link").click()
            refused = tab.locator("#dead li", has_text=REFUSED)
            expect(refused).to_contain_text("300")
            expect(tab.locator("#dead li", has_text=MALFORMED)).to_contain_text("7")

            refused.get_by_role("link", name=REFUSED).click()
            expect(tab.locator("#reason-filter")).to_contain_text(REFUSED)
            tab.locator("#jobs .place").first.click()
            expect(tab.locator("#reason")).to_have_text(REFUSED)
            expect(tab.locator("#traceback")).to_contain_text("raise ConnectionRefusedError(")
            expect(tab.locator("#payload")).to_contain_text("@example.com")

            tab.get_by_role("link", name="senders", exact=True).click()
            tab.get_by_role("button", name="Pause", exact=True).click()
            expect(tab.get_by_role("heading", level=1)).to_contain_text("Paused")
            client.publish_many("emails", addresses[300:])
            refused.get_by_role("link", name="Redrive").click()
            dialog = tab.get_by_role("dialog", name="Redrive 300 dead letters?")
            dialog.get_by_role("button", name="Redrive 300").click()
            expect(tab.get_by_role("status")).to_have_text("Redrove 300 dead letters.")
            expect(tab.locator("#count-ready")).to_have_text("360")
            expect(tab.locator("#count-dead")).to_have_text("7")
            expect(tab.locator("#dead li")).to_have_count(1)

            of_cluster = tab.context.new_page()
            of_cluster.goto("/cluster")
            mailer.is_server_up = True
            tab.get_by_role("button", name="Resume", exact=True).click()
            mailer.allowance.release(120)
            expect(tab.locator("#count-completed")).to_have_text("120")

            leader = client.status().shards[0].leader
            mailer.allowance.release(120)
            cluster.kill(leader)
            expect(of_cluster.locator(f"#node-{leader} .badge")).to_have_text("Down")
            expect(of_cluster.locator("#events")).to_contain_text("Shard 0 elected")
            expect(of_cluster.locator("#shard-0 .leader")).to_have_count(1)
            expect(tab.locator("#count-completed")).to_have_text("240")
            mailer.allowance.release(120)
            expect(tab.locator("#count-completed")).to_have_text("360")
            expect(tab.locator("#count-ready")).to_have_text("0")
            expect(tab.locator("#stale")).to_have_count(0)

        until(lambda: mailer.sent == Counter(addresses))
        assert {each.reason for each in client.dead_letters("emails", "senders")} == {MALFORMED}
