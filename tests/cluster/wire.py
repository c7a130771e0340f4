"""Talking to nodes as a program in another language would: generated stubs and nothing else."""

import contextlib
import queue

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from tenure_proto import batches
from tenure_proto.v1 import admin_pb2, admin_pb2_grpc, broker_pb2, broker_pb2_grpc, jobs_pb2
from tenure_proto.v1.commands_pb2 import Append, Command, Write
from tenure_proto.v1.jobs_pb2_grpc import JobsStub
from tenure_proto.v1.link_pb2 import ClientFrame, Open
from tenure_proto.v1.records_pb2 import Outgoing
from tests.waiting import PATIENCE, until

JOBS = jobs_pb2.DESCRIPTOR.services_by_name["Jobs"]
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class Wire:
    def __init__(self, address, options=(), credentials=None):
        if credentials is None:
            self.channel = grpc.insecure_channel(address, [*OPTIONS, *options])
        else:
            self.channel = grpc.secure_channel(address, credentials, [*OPTIONS, *options])
        self.broker = broker_pb2_grpc.BrokerStub(self.channel)
        self.admin = admin_pb2_grpc.AdminStub(self.channel)

    def close(self):
        self.channel.close()

    def publish(self, stream, *records, **fields):
        records = [Outgoing(payload=each) if isinstance(each, bytes) else each for each in records]
        request = broker_pb2.PublishRequest(stream=stream, records=records, **fields)
        return self.broker.Publish(request).receipts

    def poll(self, stream, group, **fields):
        request = broker_pb2.PollRequest(stream=stream, group=group, **fields)
        return self.broker.Poll(request).messages

    def settle(self, token, verb, **fields):
        settlement = broker_pb2.Settlement(token=token, verb=verb, **fields)
        return self.broker.Settle(broker_pb2.SettleRequest(settlements=[settlement])).results[0]

    def declare_stream(self, name, **settings):
        return self.admin.DeclareStream(admin_pb2.StreamRequest(name=name, settings=settings))

    def declare_group(self, stream, name, **settings):
        request = admin_pb2.GroupRequest(stream=stream, name=name, settings=settings)
        return self.admin.DeclareGroup(request)

    def await_name(self, stream, group=""):
        """Wait until the node can serve a name without asking the catalog's leader."""
        request = admin_pb2.ResolveRequest(stream=stream, group=group)
        until(lambda: attempt(self.admin.Resolve, request) is None)

    def streams(self):
        return [
            each.name for each in self.admin.ListStreams(admin_pb2.ListStreamsRequest()).streams
        ]

    def ledger(self, stream, group, **fields):
        return self.admin.GetLedger(admin_pb2.LedgerRequest(stream=stream, group=group, **fields))

    def jobs(self, rpc, /, **fields):
        """Call an RPC of the Jobs service."""
        return call_jobs(self.channel, rpc, fields, timeout=PATIENCE)

    def raw(self, method, data, **options):
        """Send any bytes as the one request of a method, and return the encoded responses."""
        call = self.channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
        return list(call(iter([data]), **{"timeout": PATIENCE, **options}))

    def status(self):
        return self.admin.Status(admin_pb2.StatusRequest(), timeout=PATIENCE)


class RawLink:
    """A link that has been opened."""

    def __init__(self, wire, shard, session=0):
        self._frames = queue.SimpleQueue()
        self.call = wire.broker.Link(iter(self._frames.get, None), timeout=2 * PATIENCE)
        self.call.add_done_callback(lambda _: self._frames.put(None))
        self.send(open=Open(shard=shard, session=session))
        self.session = self.receive().opened.session

    def send(self, **fields):
        self._frames.put(ClientFrame(**fields))

    def receive(self):
        return next(self.call)

    def next_of(self, field):
        """The first element of a field, in the next frame that has one."""
        return until(lambda: getattr(self.receive(), field))[0]

    def write(self, sequence, *commands):
        self.send(writes=[Write(sequence=sequence, commands=commands)])
        return self.next_of("answers")


def call_jobs(channel, rpc, fields, **options):
    request = GetMessageClass(JOBS.methods_by_name[rpc].input_type)(**fields)
    return getattr(JobsStub(channel), rpc)(request, **options)


def append(stream, *payloads):
    batch = batches.encode([batches.Item(payload) for payload in payloads])
    return Command(append=Append(stream=stream, batch=batch))


class Refusal:
    def __init__(self, error):
        self.code, self.message = error.code(), error.details()
        info = ErrorInfo()
        if status := rpc_status.from_call(error):
            status.details[0].Unpack(info)
        self.reason, self.metadata = info.reason, dict(info.metadata)


def refusal(call, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **keywords)
    return Refusal(caught.value)


def attempt(call, *arguments):
    """The refusal of a call, or None if it was served."""
    try:
        call(*arguments)
    except grpc.RpcError as error:
        return Refusal(error)
    return None


def at_leader(cluster, call):
    """Make a call at each running node in turn, until one serves it."""

    def round_of_calls():
        for name in cluster.processes:
            with contextlib.closing(Wire(cluster.addresses[name])) as wire:
                try:
                    return name, call(wire)
                except grpc.RpcError as error:
                    reasons = ("", "NOT_LEADER", "NO_LEADER", "OUTCOME_UNKNOWN")
                    assert Refusal(error).reason in reasons, error
        return None

    return until(round_of_calls)
