#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod batch;
mod builder;
mod client;
mod consume;
mod error;
mod ledger;
mod net;
mod outgoing;
mod publish;
mod record;
mod subscription;
mod time;

#[allow(dead_code, clippy::all)]
mod proto {
    tonic::include_proto!("tenure.v1");
}

pub use builder::ClientBuilder;
pub use bytes::Bytes;
pub use client::Client;
pub use consume::{ConsumeOptions, Consumer, Message, PollOptions};
pub use error::{Error, PublishManyError, Result, State};
pub use ledger::Ledger;
pub use outgoing::Outgoing;
pub use publish::Receipt;
pub use record::Record;
pub use subscription::{Start, Subscription};

const MIB: usize = 1 << 20;

/// Locks a mutex even if it is poisoned, since destructors lock too and must not panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
