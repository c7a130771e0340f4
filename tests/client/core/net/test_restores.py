"""Another cluster takes the place of a client's own, at the same address."""

import itertools
import shutil
import time

import pytest

import tenure
from tenure import Ledger, Outgoing
from tenure._io.channels import Channels
from tenure_cluster.local import LocalCluster
from tests import commands
from tests.client.awaiting import one_client
from tests.waiting import PATIENCE, until


class Site:
    """One address, and the nodes that follow each other there."""

    def __init__(self, start_server, directory):
        self._start_server = start_server
        self._directories = (directory / f"site-{n}" for n in itertools.count())
        self._backup = directory / "backup"
        self.node = start_server()
        self.address = self.node.address

    def back_up(self):
        assert commands.tenure("backup", self._backup, "--address", self.address).status == 0

    def stop(self):
        self.node.__exit__()

    def restore(self, prepare=lambda client: None):
        directory = next(self._directories)
        assert commands.tenure_server("restore", self._backup, "--data-dir", directory).status == 0
        self._replace(prepare, data_dir=directory)

    def wipe(self, prepare=lambda client: None, **settings):
        self._replace(prepare, data_dir=next(self._directories), **settings)

    def _replace(self, prepare, **settings):
        """`prepare` works on the new cluster before any other client can reach it."""
        self.stop()
        elsewhere = self._start_server(**settings)
        with tenure.Client(elsewhere.address) as client:
            prepare(client)
        elsewhere.__exit__()
        self.node = self._start_server(listen=self.address, **settings)


@pytest.fixture
def site(start_server, tmp_path):
    return Site(start_server, tmp_path)


def texts(client, stream="s"):
    return [record.text for record in client.replay(stream)]


def test_a_publisher_opens_a_new_session_after_each_restore_of_a_backup(site, connect, logged):
    client = connect(site.address)
    client.publish("s", "kept")
    site.back_up()
    for _ in range(2):
        for text in "abc":
            client.publish("s", text)
        site.restore()
        assert client.publish("s", "after").offset == 1
        assert texts(client) == ["kept", "after"]
    assert len(logged("now serves a new cluster")) == 1


@one_client
def test_a_session_that_a_copy_of_the_data_has_rewound_is_replaced(
    start_server, connect, tmp_path, logged
):
    def restart(node, data_dir):
        return start_server(data_dir=tmp_path / data_dir, listen=node.address)

    node = start_server(data_dir=tmp_path / "data")
    client = connect(node.address)
    client.publish("s", "kept")
    node.__exit__()
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    with_later_writes = restart(node, "data")
    client.publish("s", "lost")
    with_later_writes.__exit__()
    restart(node, "copy")
    assert client.publish("s", "after").offset == 1
    assert texts(client) == ["kept", "after"]
    assert logged("lacks writes that it had confirmed")


@one_client
def test_what_was_sent_is_in_doubt_and_what_was_not_is_stored_once(site, connect, relay, meanwhile):
    between = relay(site.address)
    client, watcher = connect(between.address), connect(site.address)
    client.publish("s", "kept")
    between.lose_replies()
    sent = []
    for count in range(2, 6):
        sent.append(meanwhile(client.publish, "s", "sent"))
        until(lambda count=count: len(texts(watcher)) == count)
        if count == 2:
            site.back_up()
    unsent = meanwhile(client.publish_many, "s", list("xyz"))
    site.restore()
    assert [type(each.exception(PATIENCE)) for each in sent] == [tenure.OutcomeUnknown] * 4
    assert [receipt.offset for receipt in unsent.result(PATIENCE)] == [2, 3, 4]
    assert texts(client) == ["kept", "sent", *"xyz"]


@pytest.mark.parametrize("shards", [1, 3])
@one_client
def test_waiting_publishes_follow_their_stream_to_its_shards_in_an_empty_cluster(
    site, connect, meanwhile, shards
):
    client = connect(site.address)
    client.declare_stream("s", shards=4 - shards)
    client.publish_many("s", list("abc"))
    site.stop()
    until(lambda: not any(link.open for link in client._driver().core.links.values()))
    keyed = [Outgoing(str(n), key=str(n % 10)) for n in range(70)]
    waiting = meanwhile(client.publish_many, "s", keyed)
    site.wipe(lambda client: client.declare_stream("s", shards=shards), shards=shards)
    assert {receipt.shard for receipt in waiting.result(PATIENCE)} == set(range(shards))
    stored = list(client.replay("s"))
    for key in map(str, range(10)):
        assert [int(each.text) for each in stored if each.key == key] == list(
            range(int(key), 70, 10)
        )


def test_a_consumer_goes_on_with_its_restored_group(site, connect):
    client = connect(site.address)
    client.publish("s", "held")
    with client.consume("s", "g") as messages:
        held = next(messages)
        site.back_up()
        client.publish_many("s", ["done", "lost"])
        next(messages).complete()
        lost = next(messages)
        site.restore(lambda client: client.publish_many("s", ["first", "second"]))
        new = [next(messages), next(messages)]
        assert [message.text for message in new] == ["first", "second"]
        # Its offset is now that of another job.
        with pytest.raises(tenure.LeaseLost):
            lost.complete()
        assert client.complete_many([held, *new]) == []
    assert client.ledger("s", "g") == Ledger(3, completed=3)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1)])
@one_client
def test_a_consumer_takes_up_the_group_of_its_name_on_all_its_new_shards(
    site, connect, meanwhile, before, after
):
    def prepare(client):
        client.declare_stream("s", shards=after)
        client.declare_group("s", "g")
        client.publish_many("s", list("abc"))

    client = connect(site.address)
    client.declare_stream("s", shards=before)
    with client.consume("s", "g") as messages:
        client.publish("s", "old")
        next(messages).complete()
        site.wipe(prepare, shards=after)
        taking = meanwhile(lambda: sorted(next(messages).text for _ in range(3)))
        assert taking.result(10) == list("abc")


@one_client
def test_readers_of_what_an_empty_cluster_lacks_are_told_so(site, connect, meanwhile):
    client = connect(site.address)
    client.declare_stream("first")
    client.declare_stream("s", shards=2)
    with client.consume("s", "g") as messages, client.subscribe("s") as records:
        client.publish("s", "x")
        next(messages).complete()
        next(records)
        waiting = [meanwhile(next, each) for each in (messages, records)]
        site.wipe(shards=1)
        for each in waiting:
            with pytest.raises(tenure.NotFound, match="gone with the cluster"):
                each.result(10)
    assert client.streams() == []


@pytest.mark.parametrize("waiting", [True, False], ids=["waiting", "busy"])
@pytest.mark.parametrize("restores_before", [0, 1])
@pytest.mark.parametrize("published", [0, 5])
def test_a_subscriber_skips_no_record_that_takes_the_offset_of_a_lost_one(
    site, connect, meanwhile, waiting, restores_before, published
):
    client = connect(site.address)
    client.publish("s", "kept")
    site.back_up()
    for _ in range(restores_before):
        site.restore()
    with client.subscribe("s") as records:
        client.publish_many("s", ["lost", "lost"])
        next(records), next(records)
        reading = meanwhile(next, records) if waiting else None
        site.restore(lambda client: client.publish_many("s", ["new"] * published))
        with pytest.raises(tenure.NotFound, match=r"gone with the cluster|has lost records"):
            (reading or meanwhile(next, records)).result(10)


def test_pauses_on_a_standing_connection_cost_no_extra_calls(client, monkeypatch):
    def counted(channels, channel, rpc, request):
        methods.append(rpc.method)
        return call(channels, channel, rpc, request)

    methods, call = [], Channels.call
    with client.subscribe("s") as records:
        monkeypatch.setattr(Channels, "call", counted)
        for _ in range(5):
            receipt = client.publish("s", "x")
            next(records)
            time.sleep(0.06)
            client.read("s", receipt.shard, receipt.offset)
            time.sleep(0.06)
    assert [each for each in methods if each != "Status"] == ["Fetch", "Read"] * 5
    # The stall detector pings when a reply is slow, as one may be on a busy machine.
    assert methods.count("Status") < 5


@one_client
def test_a_subscriber_that_has_read_nothing_notices_a_shorter_log(site, connect, meanwhile):
    client = connect(site.address)
    client.publish("s", "kept")
    site.back_up()
    site.restore()
    client.publish("s", "lost")
    with client.subscribe("s") as records:
        reading = meanwhile(next, records)
        site.restore()
        with pytest.raises(tenure.NotFound, match="has lost records"):
            reading.result(10)


@one_client
def test_a_subscriber_goes_on_through_a_restart_though_the_clock_had_stepped_back(
    start_server, connect, tmp_path
):
    def start(at, **settings):
        return start_server(data_dir=tmp_path / "data", frozen=True, at=at, **settings)

    node = start(1_800_000_000)
    client = connect(node.address)
    client.publish("s", "ahead")
    node.__exit__()
    node = start(1_799_999_000, listen=node.address)
    with client.subscribe("s") as records:
        for text in ("before", "after"):
            client.publish("s", text)
            assert next(records).text == text
            node.__exit__()
            node = start(1_799_999_000, listen=node.address)


@one_client
def test_a_purge_that_was_not_sent_takes_nothing_from_the_new_cluster(site, connect, meanwhile):
    client = connect(site.address)
    client.declare_group("s", "g")
    site.back_up()
    link = client._driver().core.links[0]
    with pytest.MonkeyPatch.context() as unreachable:
        unreachable.setattr(link, "awaited", lambda: False)
        purging = meanwhile(client.purge, "s", "g")
        until(link.session.awaited)
        site.restore(lambda client: client.publish("s", "new"))
    client.publish("s", "newer")
    with pytest.raises(tenure.NotFound, match="another cluster"):
        purging.result(PATIENCE)
    assert client.ledger("s", "g") == Ledger(2, ready=2)


@one_client
def test_three_nodes_are_restored_under_a_client_that_uses_every_shard(tmp_path, connect):
    with LocalCluster(tmp_path / "cluster") as nodes:
        client = connect(nodes.address)
        client.declare_stream("s", shards=3)
        with client.consume("s", "g") as messages:

            def round_trip(text):
                client.publish_many("s", [text] * 3)
                taken = [next(messages) for _ in range(3)]
                assert [message.text for message in taken] == [text] * 3
                assert client.complete_many(taken) == []

            round_trip("kept")
            backup = tmp_path / "backup"
            assert commands.tenure("backup", backup, "--address", nodes.address).status == 0
            round_trip("lost")
            for name in nodes.names:
                nodes.stop(name)
                shutil.rmtree(data := nodes.data_dir(name))
                assert commands.tenure_server("restore", backup, "--data-dir", data).status == 0
            for name in nodes.names:
                nodes.start(name)
            round_trip("after")
        assert client.ledger("s", "g") == Ledger(6, completed=6)
