"""Many unary calls at once, from one client."""

import asyncio

import pytest

import tenure
from tenure._core.net.call_slots import SLOTS
from tenure._core.rpcs import STATUS
from tests.waiting import PATIENCE, eventually


class Wiretap:
    """Records a client's unary calls, but for `Status`. It can hold their answers back."""

    def __init__(self, client):
        self.requests = []
        self.held = None
        self.most_at_once = 0
        self._unanswered = set()
        self._transport = client._driver()
        self._call, self._transport.call = self._transport.call, self._tapped

    def let_go(self):
        held, self.held = self.held, None
        for answer in held:
            answer()
        self._transport.wake()

    def _tapped(self, address, rpc, request, done):
        def answered(reply):
            self._unanswered.discard(id(request))
            if self.held is not None and rpc.changes:
                self.held.append(lambda: done(reply))
            else:
                done(reply)

        if rpc is not STATUS:
            self.requests.append(request)
            self._unanswered.add(id(request))
            self.most_at_once = max(self.most_at_once, len(self._unanswered))
        return self._call(address, rpc, request, answered)


@pytest.fixture
async def client(server):
    async with tenure.AsyncClient(server.address, timeout=PATIENCE) as client:
        await client.declare_group("s", "g")
        yield client


def declare(client, count):
    calls = (client.declare_group("s", "g") for _ in range(count))
    return list(map(asyncio.ensure_future, calls))


async def test_only_so_many_are_under_way_and_they_go_in_order(client):
    tap, names = Wiretap(client), [f"g{number}" for number in range(2 * SLOTS)]

    await asyncio.gather(*(client.declare_group("s", name) for name in names))

    assert tap.most_at_once == SLOTS
    assert list(dict.fromkeys(request.name for request in tap.requests)) == names


async def test_a_call_that_times_out_without_a_slot_has_certainly_changed_nothing(client):
    receipt = await client.publish("s", b"kept")
    tap = Wiretap(client)
    tap.held = []
    first = declare(client, SLOTS)
    await eventually(lambda: len(tap.requests) >= SLOTS)

    with pytest.raises(tenure.Unavailable):
        await client.declare_group("s", "late", timeout=0.05)

    assert (await client.read("s", receipt.shard, 0)).text == "kept"  # Its shard has free slots.
    tap.let_go()
    await asyncio.gather(*first)
    assert [group.name for group in await client.groups("s")] == ["g"]


async def test_callers_who_leave_give_their_slots_and_places_back(client):
    tap = Wiretap(client)
    tap.held = []
    leaving = declare(client, 2 * SLOTS)
    await eventually(lambda: len(tap.held) >= SLOTS)
    for call in leaving:
        call.cancel()
    await asyncio.wait(leaving)
    tap.let_go()
    tap.most_at_once = 0

    await asyncio.gather(*declare(client, 2 * SLOTS))

    assert tap.most_at_once == SLOTS


async def test_calls_that_wait_for_results_take_no_slots(client):
    receipt = await client.publish("s", b"")
    tap = Wiretap(client)
    calls = [client.result("s", "g", receipt, wait=PATIENCE) for _ in range(2 * SLOTS)]
    results = asyncio.gather(*calls)
    await eventually(lambda: sum(hasattr(each, "wait_ms") for each in tap.requests) >= 2 * SLOTS)

    [message] = await client.poll("s", "g")
    await message.complete(result=b"done")

    assert set(await results) == {b"done"}
