"""The Admin service: status, settings, ledgers, dead letters and backups.

The methods are grouped by who serves them: any node, the catalog's leader, or a shard's leader.
A call that reaches the wrong node is refused with a redirect; it is not forwarded.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tenure_cluster.api import unary
from tenure_cluster.api.allowance import allowance
from tenure_cluster.api.backup import Backups
from tenure_cluster.api.resolver import Resolver, checked_cursor, named_shard
from tenure_cluster.catalog import declarations
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.policy import Policy
from tenure_cluster.leadership.replies import reply_to
from tenure_cluster.node.routing import Router
from tenure_cluster.security.access import Right
from tenure_cluster.security.guard import caller
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto import limits
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.catalog_pb2 import CatalogEntry, Declare
from tenure_proto.v1.commands_pb2 import Command, Swept
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo

_MAX_CLASSIFY_PAUSES = 20
"""Fewer than for one group, since the other groups of the batch wait too."""
_MAX_LEDGERS_PER_CALL = 200
_ITEMS_PER_PAGE = 500
"""A page of streams with their groups ends at the stream that brings it to this many of both."""


class AdminService:
    def __init__(
        self,
        router: Router,
        resolver: Resolver,
        policy: Policy,
        status: Callable[[], pb.StatusResponse],
    ) -> None:
        self._router = router
        self._resolver = resolver
        self._policy = policy
        self._status = status
        self._backups = Backups(router, policy)

    # Served by any node.

    async def status(self, request: pb.StatusRequest) -> pb.StatusResponse:
        return self._status()

    async def resolve(self, request: pb.ResolveRequest) -> pb.ResolveResponse:
        self._resolver.check_names(request.stream, request.group or None)
        if not request.fresh and (
            found := self._resolver.resolve_locally(request.stream, request.group)
        ):
            return found
        return await self._resolver.resolve_as_leader(request)

    # Served by the catalog's leader.

    async def declare_stream(self, request: pb.StreamRequest) -> StreamInfo:
        self._check_stream(request)
        declare = Declare(stream=request.name, stream_settings=request.settings)
        return (await self._change(CatalogEntry(declare=declare))).stream

    async def update_stream(self, request: pb.StreamRequest) -> StreamInfo:
        self._check_stream(request)
        return (await self._change(CatalogEntry(update_stream=request))).stream

    async def delete_stream(self, request: pb.DeleteStreamRequest) -> pb.DeleteResponse:
        self._resolver.check_names(request.name)
        declarations.check_request_id(request.request_id)
        await self._change(CatalogEntry(delete_stream=request))
        return pb.DeleteResponse()

    async def list_streams(self, request: pb.ListStreamsRequest) -> pb.ListStreamsResponse:
        if request.after:
            self._resolver.check_names(request.after)
        access, after = caller.get(), request.after
        while True:
            if request.from_copy:
                catalog = self._router.learned_catalog()  # Or an empty page would pass for the end.
            else:
                catalog = await self._read_catalog()
            page = catalog.streams(after)
            visible = [each for each in page if access.allows(Right.ANY, each.name)]
            if visible and request.with_groups:
                return self._page_with_groups(catalog, visible)
            if visible or not page:
                return pb.ListStreamsResponse(streams=visible)
            after = page[-1].name
            await allowance.get().time_slice()

    async def declare_group(self, request: pb.GroupRequest) -> GroupInfo:
        _refuse_newer_settings(request, "DeclareGroup")
        return await self.declare_group_with_limits(request)

    async def update_group(self, request: pb.GroupRequest) -> GroupInfo:
        _refuse_newer_settings(request, "UpdateGroup")
        return await self.update_group_with_limits(request)

    async def declare_group_with_limits(self, request: pb.GroupRequest) -> GroupInfo:
        self._check_group(request)
        declare = Declare(
            stream=request.stream, group=request.name, group_settings=request.settings
        )
        return declarations.readable((await self._change(CatalogEntry(declare=declare))).group)

    async def update_group_with_limits(self, request: pb.GroupRequest) -> GroupInfo:
        self._check_group(request)
        return declarations.readable((await self._change(CatalogEntry(update_group=request))).group)

    async def delete_group(self, request: pb.DeleteGroupRequest) -> pb.DeleteResponse:
        self._resolver.check_names(request.stream, request.name)
        declarations.check_request_id(request.request_id)
        await self._change(CatalogEntry(delete_group=request))
        return pb.DeleteResponse()

    async def list_groups(self, request: pb.ListGroupsRequest) -> pb.ListGroupsResponse:
        self._policy.require_groups()
        self._resolver.check_names(request.stream)
        catalog = await self._read_catalog()
        catalog.resolve(request.stream)
        return pb.ListGroupsResponse(
            groups=map(declarations.readable, catalog.groups(request.stream))
        )

    # Served by a shard's leader.

    async def get_ledger(self, request: pb.LedgerRequest) -> pb.Ledger:
        stream, group = request.stream, request.group
        return await self._resolver.read_group(
            request, lambda leader: leader.ledger(stream, group, with_oldest=request.with_oldest)
        )

    async def get_ledgers(self, request: pb.LedgersRequest) -> pb.LedgersResponse:
        limits.check_size("the request", len(request.groups), _MAX_LEDGERS_PER_CALL, "groups")
        for name in request.groups or [pb.GroupName()]:  # To name none is to name a bad one.
            caller.get().require(Right.ANY, name.stream)
            self._resolver.check_names(name.stream, name.group)
        leader, response = self._router.shard_leader(request.shard), pb.LedgersResponse()
        unread = dict(enumerate(request.groups))
        for pause in range(_MAX_CLASSIFY_PAUSES):
            await asyncio.sleep(unary.CLASSIFY_PAUSE_S if pause else 0)
            await unary.catch_up(leader)
            unread = await self._read_ledgers(leader, unread, response)
            if not unread:
                break
        return response

    async def list_dead_letters(self, request: pb.DeadLettersRequest) -> pb.DeadLettersResponse:
        cursor = checked_cursor(request)
        return await self._resolver.read_group(
            request, lambda leader: leader.shard.dead_letters(request.stream, request.group, cursor)
        )

    async def locate(self, request: pb.LocateRequest) -> pb.Location:
        limits.check_offset(request.offset)

        def locate(leader: ShardLeader) -> pb.Location:
            location = leader.shard.locate(request.stream, request.group, request.offset)
            return unary.on_wall_clock(leader, location)

        return await self._resolver.read_group(request, locate)

    async def sweep(self, request: pb.SweepRequest) -> Swept:
        async def step(leader: ShardLeader) -> Swept:
            [outcome] = await unary.write(leader, [Command(sweep=request.sweep)])
            return outcome.swept

        sweep = request.sweep
        return await self._resolver.serve(
            step, sweep.stream, sweep.group, shard=named_shard(request)
        )

    async def backup(self, request: pb.BackupRequest) -> pb.BackupResponse:
        return await self._backups.serve(request)

    async def prepare_backup(self, request: pb.BackupRequest) -> pb.BackupResponse:
        return await self._backups.prepare(request)

    async def begin_backup(self, request: pb.BackupRequest) -> pb.BackupResponse:
        return await self._backups.begin(request)

    def _check_stream(self, request: pb.StreamRequest) -> None:
        self._resolver.check_names(request.name)
        declarations.check_stream(request.settings, self._router.shards)

    def _check_group(self, request: pb.GroupRequest) -> None:
        self._resolver.check_names(request.stream, request.name)
        declarations.check_group(request.settings, self._router.shards)

    def _page_with_groups(
        self, catalog: Catalog, streams: list[StreamInfo]
    ) -> pb.ListStreamsResponse:
        self._policy.require_groups()
        page = pb.ListStreamsResponse(has_groups=True)
        for stream in streams:
            page.streams.append(stream)
            page.groups.extend(map(declarations.readable, catalog.groups(stream.name)))
            if len(page.streams) + len(page.groups) >= _ITEMS_PER_PAGE:
                break
        return page

    async def _read_ledgers(
        self, leader: ShardLeader, names: dict[int, pb.GroupName], response: pb.LedgersResponse
    ) -> dict[int, pb.GroupName]:
        """Put ledgers into the response. Return the groups whose counts are not yet exact."""
        call, inexact = allowance.get(), {}
        for index, name in names.items():
            await call.time_slice(mid_work=True)
            if leader.redirect is not None:
                raise leader.redirect
            with suppress(RefusedError):
                ledger = leader.ledger(name.stream, name.group, with_oldest=True)
                response.ledgers[index].CopyFrom(ledger)
                if not leader.shard.is_classified(name.stream, name.group):
                    inexact[index] = name
        return inexact

    async def _change(self, entry: CatalogEntry) -> pb.ResolveResponse:
        return await reply_to(partial(self._router.catalog_leader().change, entry))

    async def _read_catalog(self) -> Catalog:
        leader = self._router.catalog_leader()
        await reply_to(leader.read)
        return leader.catalog


def _refuse_newer_settings(request: pb.GroupRequest, rpc: str) -> None:
    """A program that got away with them here would have them ignored by a 0.1.0 node."""
    if names := declarations.newer_names(request.settings):
        raise invalid(f"{', '.join(names)} can be given only to Jobs.{rpc}")
