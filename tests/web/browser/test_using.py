"""The script: live updates, filters, dialogs and the keyboard."""

import re

from playwright.sync_api import expect

from tests.waiting import until
from tests.web.gateways import gateway_to
from tests.web.jobs import kill


def test_a_refresh_keeps_ticks_focus_and_half_typed_text(client, tab, stream):
    first, second, third = kill(client, stream, ["no"] * 3)
    tab.goto(f"/groups/{stream}/workers?state=dead")
    tab.get_by_label(f"Choose {second.shard}:1").check()
    tab.get_by_placeholder("Find by id").fill("half typ")
    client.discard_dead(stream, "workers", [next(client.dead_letters(stream, "workers"))])
    expect(tab.locator(f"#job-{first.shard}-0")).to_have_count(0)
    expect(tab.get_by_placeholder("Find by id")).to_be_focused()
    expect(tab.get_by_placeholder("Find by id")).to_have_value("half typ")
    tab.get_by_role("button", name="Discard chosen").click()
    tab.get_by_role("dialog", name="Discard 1 dead letter?").get_by_role("button").click()
    expect(tab.get_by_role("status")).to_have_text("Discarded 1 dead letter.")
    assert [each.offset for each in client.dead_letters(stream, "workers")] == [third.offset]


def test_rows_stay_put_under_the_pointer(client, tab, stream):
    other = f"{stream}.other"
    for name in (stream, other):
        client.declare_group(name, "workers")
    client.publish(stream, "job")
    tab.goto(f"/groups?q={stream}")
    first = tab.locator("tbody tr").first
    expect(first).to_contain_text(f"{stream} /")
    first.get_by_role("button").hover()
    client.publish_many(other, ["job"] * 99)
    expect(tab.locator("tbody")).to_contain_text("99")
    assert f"{stream} /" in first.inner_text()
    tab.mouse.move(0, 0)
    expect(first).to_contain_text(f"{other} /")


def test_filters_live_in_the_url(client, tab, stream):
    for name in ("billing", "mail"):
        client.declare_group(stream, name)
    client.pause(stream, "mail")
    tab.goto("/groups")
    expect(tab.get_by_role("searchbox")).to_be_visible()
    tab.keyboard.press("/")
    tab.keyboard.type(f"{stream}/")
    expect(tab.locator("tbody tr")).to_have_count(2)
    expect(tab.get_by_role("link", name="Paused")).to_have_attribute("href", re.compile("q="))
    tab.get_by_role("link", name="Paused").click()
    expect(tab.locator("tbody tr")).to_have_count(1)
    tab.reload()
    expect(tab.locator("tbody tr")).to_contain_text("mail")
    expect(tab.get_by_role("searchbox")).to_have_value(f"{stream}/")
    tab.go_back()
    expect(tab.locator("tbody tr")).to_have_count(2)


def press_tab_until(tab, name):
    for _ in range(40):
        tab.keyboard.press("Tab")
        if tab.evaluate("document.activeElement.textContent.trim()") == name:
            return
    raise AssertionError(f"the keyboard does not reach {name!r}")


def test_a_purge_by_keyboard_alone(client, tab, stream):
    client.declare_group(stream, "workers")
    client.publish_many(stream, ["job"] * 5)
    tab.goto(f"/groups/{stream}/workers")
    expect(tab.locator("#count-ready")).to_have_text("5")
    press_tab_until(tab, "Purge")
    for key in ("Escape", "Enter"):  # The focus starts on the harmless answer.
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("dialog", name="Purge 5 jobs?")).to_be_visible()
        tab.keyboard.press(key)
        expect(tab.get_by_role("dialog")).to_have_count(0)
    assert client.ledger(stream, "workers").ready == 5
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog")).to_be_visible()
    press_tab_until(tab, "Purge 5")
    tab.keyboard.press("Enter")
    expect(tab.locator("#count-discarded")).to_have_text("5")


def test_a_mistake_in_a_dialog_keeps_what_was_typed(client, tab, stream):
    client.declare_group(stream, "workers")
    tab.goto(f"/groups/{stream}/workers")
    tab.get_by_role("link", name="Edit").click()
    tab.get_by_label("Max inflight").fill("8")
    tab.locator("[name=rate]").fill("fast")
    tab.get_by_role("button", name="Save").click()
    expect(tab.get_by_role("dialog").get_by_role("alert")).to_contain_text("Nothing was changed")
    tab.locator("[name=rate]").fill("20/s")
    tab.keyboard.press("Enter")
    expect(tab.locator("#limits")).to_contain_text("20/s")
    assert client.groups(stream)[0].max_inflight == 8


def hold_back(tab, pattern):
    """Keep such requests from the gateway. Returns a function that lets the first of them go."""
    held = []
    tab.route(pattern, lambda route: held.append(route))

    def let_go():
        until(lambda: tab.evaluate("true") and held)  # Playwright delivers events during its calls.
        with tab.expect_request_finished(lambda request: request is held[0].request):
            held[0].continue_()

    return let_go


def test_a_double_click_on_pause_does_not_also_resume(client, tab, stream):
    client.declare_group(stream, "workers")
    tab.goto(f"/groups/{stream}/workers")
    tab.get_by_role("button", name="Pause", exact=True).click()
    tab.get_by_role("button", name="Resume", exact=True).hover()
    tab.evaluate("document.addEventListener('submit', () => { window.isSent = true })")
    tab.mouse.down(click_count=2)
    tab.mouse.up(click_count=2)
    assert tab.evaluate("window.isSent") is None


def test_a_slow_question_does_not_replace_a_later_one(client, tab, stream):
    client.declare_group(stream, "workers")
    tab.goto(f"/groups/{stream}/workers")
    let_go = hold_back(tab, "**/purge")
    tab.get_by_role("link", name="Purge").click()
    tab.get_by_role("link", name="Edit").click()
    tab.get_by_label("Max inflight").fill("8")
    let_go()
    tab.get_by_role("button", name="Save").click()
    expect(tab.get_by_role("status")).to_contain_text("Changed the limits")


def test_a_failure_is_shown_although_its_dialog_was_closed(client, tab, stream):
    client.declare_group(stream, "workers")
    tab.goto(f"/groups/{stream}/workers")
    tab.get_by_role("link", name="Edit").click()
    tab.get_by_label("Max inflight").fill("many")
    let_go = hold_back(tab, "**/limits")
    tab.keyboard.press("Enter")
    tab.keyboard.press("Escape")
    tab.get_by_role("link", name="Seek").click()
    expect(tab.get_by_role("dialog")).to_contain_text("Pause the group first")
    let_go()
    expect(tab.locator("#toast")).to_contain_text("Nothing was changed")


def test_the_filters_fields_and_the_ticks_follow_the_list(client, tab, stream):
    for key in ("k", "other"):
        kill(client, stream, ["slow", "broken"], key=key)
    tab.goto(f"/groups/{stream}/workers?state=dead&reason=slow")
    rows, choose_all = tab.locator("#jobs tbody tr"), tab.get_by_label("Choose all")
    expect(rows).to_have_count(2)
    tab.get_by_label("Filter by key").fill("k")
    expect(rows).to_have_count(1)
    choose_all.check()
    tab.get_by_role("link", name="Show every reason").click()
    expect(rows).to_have_count(4)
    expect(tab.get_by_label("Filter by key")).to_have_value("")
    expect(choose_all).not_to_be_checked()


def test_a_job_is_found_by_its_id(client, tab, stream):
    kill(client, stream, ["no such customer"], id="order-7")
    tab.goto(f"/groups/{stream}/workers")
    tab.get_by_placeholder("Find by id").fill("order-8")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_contain_text("order-8")
    tab.get_by_placeholder("Find by id").fill("order-7")
    tab.keyboard.press("Enter")
    expect(tab.locator("#reason")).to_have_text("no such customer")
    tab.get_by_role("button", name="Redrive").click()
    expect(tab.locator("#state")).to_have_text("Ready")


def test_the_tail_is_live_and_can_be_held(client, tab, stream):
    client.declare_stream(stream)
    tab.clock.install()
    tab.goto(f"/streams/{stream}")
    tab.get_by_role("link", name="Publish a test record").click()
    tab.get_by_label("Payload").fill("from the page")
    tab.get_by_role("button", name="Publish").click()
    expect(tab.locator("#tail")).to_contain_text("from the page")
    client.publish(stream, "from a program")
    expect(tab.locator("#tail tbody tr").first).to_contain_text("from a program")
    tab.locator("#live").click()
    requests = []
    tab.on("request", requests.append)
    tab.clock.run_for(60_000)
    expect(tab.locator("#live")).to_have_text("Updates paused", use_inner_text=True)
    assert requests == []


def test_a_chart_shows_its_values_under_the_pointer(client, tab, stream):
    client.declare_group(stream, "workers")
    client.publish_many(stream, ["job"] * 321)
    tab.goto(f"/groups/{stream}/workers")
    plot = tab.locator(".plot").last
    expect(plot.locator(".line")).to_have_count(1)
    plot.hover(position={"x": plot.bounding_box()["width"] - 1, "y": 20})
    expect(tab.locator("#readout")).to_contain_text("Ready321")


def test_the_theme_follows_the_system_until_it_is_switched(open_tab, gateway):
    dark, light = "rgb(12, 15, 22)", "rgb(246, 247, 249)"
    tab = open_tab(gateway, color_scheme="dark")
    tab.goto("/")
    expect(tab.locator("body")).to_have_css("background-color", dark)
    tab.get_by_role("button", name="Switch between light and dark").click()
    expect(tab.locator("body")).to_have_css("background-color", light)
    tab.goto("/cluster")
    expect(tab.locator("body")).to_have_css("background-color", light)


def test_a_page_says_when_its_gateway_is_gone_and_goes_on_with_the_next(
    node, client, open_tab, stream
):
    client.declare_group(stream, "workers")
    with gateway_to(node.address) as gateway:
        tab = open_tab(gateway)
        tab.goto(f"/groups/{stream}/workers")
    expect(tab.get_by_role("alert")).to_contain_text("The gateway has not answered since")
    expect(tab.locator("#live")).to_have_text("Stale", use_inner_text=True)
    with gateway_to(node.address, listen=gateway.url.removeprefix("http://")):
        expect(tab.get_by_role("alert")).to_have_count(0)
        tab.get_by_role("button", name="Pause", exact=True).click()
        expect(tab.get_by_role("status")).to_contain_text("Paused")
