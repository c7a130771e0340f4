//! Why a call failed.

use crate::Receipt;
use crate::proto::{self, refusal::Reason};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Only after [`Error::OutcomeUnknown`] can it have changed anything.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No leader served the call before its timeout, or the client is closed.
    #[error("unavailable: {0}")]
    Unavailable(String),
    /// The request was sent and never answered. It may have taken effect, or may yet.
    #[error("outcome unknown: {0}")]
    OutcomeUnknown(String),
    /// The message's lease has ended, or the message was settled before.
    #[error("the lease no longer holds the message")]
    LeaseLost {
        /// Where the record is now, or `None` if its group is gone.
        state: Option<State>,
    },
    /// The stream or group does not exist, or retention has removed the record.
    #[error("not found: {0}")]
    NotFound(String),
    /// A setting differs from the one that was declared.
    #[error("conflict: {0}")]
    Conflict(String),
    /// A value is malformed or out of range.
    #[error("invalid argument: {0}")]
    InvalidArgument(String),
    /// A size or a count is past its limit.
    #[error("too large: {0}")]
    TooLarge(String),
    /// Unfinished work fills the stream, or a node's disk is nearly full.
    #[error("stream full: {0}")]
    StreamFull(String),
    /// The node runs with `--memory`, and so has no groups.
    #[error("no durable storage: {0}")]
    NoDurableStorage(String),
    /// The token is missing or unknown, or lacks the right.
    #[error("permission denied: {0}")]
    PermissionDenied(String),
    /// The call needs a newer version of Tenure, or newer rules, than the cluster runs.
    #[error("unsupported: {0}")]
    Unsupported(String),
}

impl Error {
    pub(crate) fn closed() -> Self {
        Self::Unavailable("the client is closed".into())
    }

    /// The refusals that are worth a retry become `Unavailable`.
    pub(crate) fn refused(reason: Reason, message: String) -> Self {
        use Reason::*;
        match reason {
            NotLeader | NoLeader | Busy | SessionEnded | OutcomeUnknown => {
                Self::Unavailable(message)
            }
            InvalidArgument | WrongShard => Self::InvalidArgument(message),
            TooLarge => Self::TooLarge(message),
            NotFound | Trimmed => Self::NotFound(message),
            Conflict => Self::Conflict(message),
            StreamFull | DiskFull => Self::StreamFull(message),
            NoDurableStorage => Self::NoDurableStorage(message),
            Unauthenticated | PermissionDenied => Self::PermissionDenied(message),
            Unsupported | Unspecified => Self::Unsupported(message),
        }
    }

    pub(crate) fn from_refusal(refusal: proto::Refusal) -> Self {
        Self::refused(refusal.reason(), refusal.message)
    }

    /// The error of a call whose items ended so: the first unknown outcome, or else the first.
    pub(crate) fn of_all<T>(results: &[Result<T>]) -> Option<Self> {
        let errors = results.iter().filter_map(|result| result.as_ref().err());
        match errors.min_by_key(|error| !matches!(error, Self::OutcomeUnknown(_)))? {
            // `Unavailable` would promise that nothing was changed.
            Self::Unavailable(cause) if results.iter().any(Result::is_ok) => {
                Some(Self::OutcomeUnknown(format!("only some succeeded: {cause}")))
            }
            error => Some(error.clone()),
        }
    }

    pub(crate) fn lease_lost(state: proto::State) -> Self {
        let state = match state {
            proto::State::Unspecified => None,
            proto::State::Ready => Some(State::Ready),
            proto::State::Delayed => Some(State::Delayed),
            proto::State::Inflight => Some(State::Inflight),
            proto::State::Dead => Some(State::Dead),
            proto::State::Acked => Some(State::Acked),
        };
        Self::LeaseLost { state }
    }
}

/// Where a record stands in one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It waits for a consumer.
    Ready,
    /// It waits for its time.
    Delayed,
    /// A consumer holds it.
    Inflight,
    /// It is a dead letter.
    Dead,
    /// It was completed or discarded.
    Acked,
}

/// Some records of a [`publish_many`](crate::Client::publish_many) failed. Others may be stored.
#[derive(Clone, Debug, thiserror::Error)]
#[error("not all of {} records were published: {error}", results.len())]
#[non_exhaustive]
pub struct PublishManyError {
    /// The first unknown outcome, or else the first failure. It is `Unavailable` only if no record
    /// was stored.
    pub error: Error,
    /// What became of each record, in the order given.
    pub results: Vec<Result<Receipt>>,
}
