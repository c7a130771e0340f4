//! Why one try of a call failed, and whether to try again.

use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::Error;
use crate::proto::refusal::Reason;

#[derive(Debug)]
pub enum Failure {
    /// The node did nothing, because it does not lead. It may know the leader's address.
    NotLeader { leader: Option<String>, cause: String },
    /// What was sent may have taken effect.
    Interrupted(String),
    /// Another try would fail in the same way.
    Final(Error),
}

impl Failure {
    pub fn silence() -> Self {
        Self::Interrupted("the node did not answer in time".into())
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let cause = root_cause(&status).unwrap_or_else(|| status.message().into());
        let info = status.get_details_error_info().filter(|info| info.domain == "tenure");
        let Some(mut info) = info else {
            return match status.code() {
                Code::Unauthenticated | Code::PermissionDenied => {
                    Self::Final(Error::PermissionDenied(cause))
                }
                Code::Unimplemented => Self::Final(Error::Unsupported(cause)),
                _ => Self::Interrupted(cause),
            };
        };
        let leader = info.metadata.remove("address");
        match Reason::from_str_name(&info.reason).unwrap_or_default() {
            Reason::NotLeader => Self::NotLeader { leader, cause },
            Reason::NoLeader => Self::NotLeader { leader: None, cause },
            reason => match Error::refused(reason, cause) {
                Error::Unavailable(cause) => Self::Interrupted(cause),
                error => Self::Final(error),
            },
        }
    }
}

impl From<tonic::transport::Error> for Failure {
    fn from(error: tonic::transport::Error) -> Self {
        Self::Interrupted(root_cause(&error).unwrap_or_else(|| error.to_string()))
    }
}

/// tonic says only "transport error". The refused connection or the bad certificate lies deeper.
pub fn root_cause(error: &dyn std::error::Error) -> Option<String> {
    std::iter::successors(error.source(), |cause| cause.source()).last().map(ToString::to_string)
}
