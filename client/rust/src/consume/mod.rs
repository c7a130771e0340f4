//! Leasing messages from a group, and settling them.

mod consumer;
mod credit;
mod message;
mod poll;
mod window;

pub use consumer::{ConsumeOptions, Consumer};
pub use message::Message;
pub use poll::PollOptions;
pub use window::{Lease, Terms, Window};
