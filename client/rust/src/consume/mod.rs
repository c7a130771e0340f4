//! Leasing messages from a group, and settling them.

mod consumer;
mod credit;
mod holdings;
mod lease;
mod message;
mod poll;
mod window;

pub use consumer::{ConsumeOptions, Consumer};
pub use holdings::Holdings;
pub use lease::Lease;
pub use message::Message;
pub use poll::PollOptions;
pub use window::{Terms, Window};
