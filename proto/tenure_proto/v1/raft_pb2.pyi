from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RaftConfiguration(_message.Message):
    __slots__ = ("version", "voters", "learners", "changing")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VOTERS_FIELD_NUMBER: _ClassVar[int]
    LEARNERS_FIELD_NUMBER: _ClassVar[int]
    CHANGING_FIELD_NUMBER: _ClassVar[int]
    version: int
    voters: _containers.RepeatedScalarFieldContainer[str]
    learners: _containers.RepeatedScalarFieldContainer[str]
    changing: str
    def __init__(self, version: _Optional[int] = ..., voters: _Optional[_Iterable[str]] = ..., learners: _Optional[_Iterable[str]] = ..., changing: _Optional[str] = ...) -> None: ...

class RaftMessage(_message.Message):
    __slots__ = ("term", "append_entries", "append_reply", "pre_vote", "pre_vote_grant", "request_vote", "vote", "timeout_now", "newer_term", "survey", "survey_reply", "snapshot_chunk", "snapshot_reply")
    class Position(_message.Message):
        __slots__ = ("term", "index")
        TERM_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        term: int
        index: int
        def __init__(self, term: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...
    class AppendEntries(_message.Message):
        __slots__ = ("previous", "terms", "commands", "commit_index", "round", "replicated_index", "bulk")
        PREVIOUS_FIELD_NUMBER: _ClassVar[int]
        TERMS_FIELD_NUMBER: _ClassVar[int]
        COMMANDS_FIELD_NUMBER: _ClassVar[int]
        COMMIT_INDEX_FIELD_NUMBER: _ClassVar[int]
        ROUND_FIELD_NUMBER: _ClassVar[int]
        REPLICATED_INDEX_FIELD_NUMBER: _ClassVar[int]
        BULK_FIELD_NUMBER: _ClassVar[int]
        previous: RaftMessage.Position
        terms: _containers.RepeatedScalarFieldContainer[int]
        commands: _containers.RepeatedScalarFieldContainer[bytes]
        commit_index: int
        round: int
        replicated_index: int
        bulk: bool
        def __init__(self, previous: _Optional[_Union[RaftMessage.Position, _Mapping]] = ..., terms: _Optional[_Iterable[int]] = ..., commands: _Optional[_Iterable[bytes]] = ..., commit_index: _Optional[int] = ..., round: _Optional[int] = ..., replicated_index: _Optional[int] = ..., bulk: bool = ...) -> None: ...
    class AppendReply(_message.Message):
        __slots__ = ("accepted", "verified_index", "last", "round", "rejoining")
        ACCEPTED_FIELD_NUMBER: _ClassVar[int]
        VERIFIED_INDEX_FIELD_NUMBER: _ClassVar[int]
        LAST_FIELD_NUMBER: _ClassVar[int]
        ROUND_FIELD_NUMBER: _ClassVar[int]
        REJOINING_FIELD_NUMBER: _ClassVar[int]
        accepted: bool
        verified_index: int
        last: RaftMessage.Position
        round: int
        rejoining: bool
        def __init__(self, accepted: bool = ..., verified_index: _Optional[int] = ..., last: _Optional[_Union[RaftMessage.Position, _Mapping]] = ..., round: _Optional[int] = ..., rejoining: bool = ...) -> None: ...
    class PreVote(_message.Message):
        __slots__ = ("nonce", "last")
        NONCE_FIELD_NUMBER: _ClassVar[int]
        LAST_FIELD_NUMBER: _ClassVar[int]
        nonce: int
        last: RaftMessage.Position
        def __init__(self, nonce: _Optional[int] = ..., last: _Optional[_Union[RaftMessage.Position, _Mapping]] = ...) -> None: ...
    class PreVoteGrant(_message.Message):
        __slots__ = ("nonce",)
        NONCE_FIELD_NUMBER: _ClassVar[int]
        nonce: int
        def __init__(self, nonce: _Optional[int] = ...) -> None: ...
    class RequestVote(_message.Message):
        __slots__ = ("last",)
        LAST_FIELD_NUMBER: _ClassVar[int]
        last: RaftMessage.Position
        def __init__(self, last: _Optional[_Union[RaftMessage.Position, _Mapping]] = ...) -> None: ...
    class Vote(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class TimeoutNow(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class NewerTerm(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class Survey(_message.Message):
        __slots__ = ("nonce",)
        NONCE_FIELD_NUMBER: _ClassVar[int]
        nonce: int
        def __init__(self, nonce: _Optional[int] = ...) -> None: ...
    class SurveyReply(_message.Message):
        __slots__ = ("nonce", "last", "intact", "set_aside", "committed", "pending", "vouches")
        NONCE_FIELD_NUMBER: _ClassVar[int]
        LAST_FIELD_NUMBER: _ClassVar[int]
        INTACT_FIELD_NUMBER: _ClassVar[int]
        SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
        COMMITTED_FIELD_NUMBER: _ClassVar[int]
        PENDING_FIELD_NUMBER: _ClassVar[int]
        VOUCHES_FIELD_NUMBER: _ClassVar[int]
        nonce: int
        last: RaftMessage.Position
        intact: bool
        set_aside: bool
        committed: RaftConfiguration
        pending: RaftConfiguration
        vouches: bool
        def __init__(self, nonce: _Optional[int] = ..., last: _Optional[_Union[RaftMessage.Position, _Mapping]] = ..., intact: bool = ..., set_aside: bool = ..., committed: _Optional[_Union[RaftConfiguration, _Mapping]] = ..., pending: _Optional[_Union[RaftConfiguration, _Mapping]] = ..., vouches: bool = ...) -> None: ...
    class SnapshotChunk(_message.Message):
        __slots__ = ("transfer", "position", "sequence", "data", "checksum", "done", "configuration")
        TRANSFER_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        CHECKSUM_FIELD_NUMBER: _ClassVar[int]
        DONE_FIELD_NUMBER: _ClassVar[int]
        CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
        transfer: int
        position: RaftMessage.Position
        sequence: int
        data: bytes
        checksum: int
        done: bool
        configuration: RaftConfiguration
        def __init__(self, transfer: _Optional[int] = ..., position: _Optional[_Union[RaftMessage.Position, _Mapping]] = ..., sequence: _Optional[int] = ..., data: _Optional[bytes] = ..., checksum: _Optional[int] = ..., done: bool = ..., configuration: _Optional[_Union[RaftConfiguration, _Mapping]] = ...) -> None: ...
    class SnapshotReply(_message.Message):
        __slots__ = ("transfer", "received", "failed")
        TRANSFER_FIELD_NUMBER: _ClassVar[int]
        RECEIVED_FIELD_NUMBER: _ClassVar[int]
        FAILED_FIELD_NUMBER: _ClassVar[int]
        transfer: int
        received: int
        failed: bool
        def __init__(self, transfer: _Optional[int] = ..., received: _Optional[int] = ..., failed: bool = ...) -> None: ...
    TERM_FIELD_NUMBER: _ClassVar[int]
    APPEND_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    APPEND_REPLY_FIELD_NUMBER: _ClassVar[int]
    PRE_VOTE_FIELD_NUMBER: _ClassVar[int]
    PRE_VOTE_GRANT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_VOTE_FIELD_NUMBER: _ClassVar[int]
    VOTE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_NOW_FIELD_NUMBER: _ClassVar[int]
    NEWER_TERM_FIELD_NUMBER: _ClassVar[int]
    SURVEY_FIELD_NUMBER: _ClassVar[int]
    SURVEY_REPLY_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_CHUNK_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_REPLY_FIELD_NUMBER: _ClassVar[int]
    term: int
    append_entries: RaftMessage.AppendEntries
    append_reply: RaftMessage.AppendReply
    pre_vote: RaftMessage.PreVote
    pre_vote_grant: RaftMessage.PreVoteGrant
    request_vote: RaftMessage.RequestVote
    vote: RaftMessage.Vote
    timeout_now: RaftMessage.TimeoutNow
    newer_term: RaftMessage.NewerTerm
    survey: RaftMessage.Survey
    survey_reply: RaftMessage.SurveyReply
    snapshot_chunk: RaftMessage.SnapshotChunk
    snapshot_reply: RaftMessage.SnapshotReply
    def __init__(self, term: _Optional[int] = ..., append_entries: _Optional[_Union[RaftMessage.AppendEntries, _Mapping]] = ..., append_reply: _Optional[_Union[RaftMessage.AppendReply, _Mapping]] = ..., pre_vote: _Optional[_Union[RaftMessage.PreVote, _Mapping]] = ..., pre_vote_grant: _Optional[_Union[RaftMessage.PreVoteGrant, _Mapping]] = ..., request_vote: _Optional[_Union[RaftMessage.RequestVote, _Mapping]] = ..., vote: _Optional[_Union[RaftMessage.Vote, _Mapping]] = ..., timeout_now: _Optional[_Union[RaftMessage.TimeoutNow, _Mapping]] = ..., newer_term: _Optional[_Union[RaftMessage.NewerTerm, _Mapping]] = ..., survey: _Optional[_Union[RaftMessage.Survey, _Mapping]] = ..., survey_reply: _Optional[_Union[RaftMessage.SurveyReply, _Mapping]] = ..., snapshot_chunk: _Optional[_Union[RaftMessage.SnapshotChunk, _Mapping]] = ..., snapshot_reply: _Optional[_Union[RaftMessage.SnapshotReply, _Mapping]] = ...) -> None: ...
