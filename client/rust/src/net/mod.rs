//! Reaching the cluster: its nodes, its leaders, and the link to each shard.

pub mod catalog;
mod crowd;
pub mod failure;
pub mod leader;
pub mod link;
pub mod nodes;
pub mod refresh;
pub mod reply;
pub mod request;
mod session;
mod write;
