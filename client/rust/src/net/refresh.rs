//! Keeps the addresses of the nodes up to date while no call fails. Without this, a client that was
//! idle while every node was replaced would know of no node that is left.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{leader::Leader, nodes::Nodes};
use crate::Result;
use crate::proto::{StatusRequest, StatusResponse};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

/// Starts a task that runs until `closed` is ready. It shares the catalog's connection.
pub fn spawn(
    nodes: Arc<Nodes>,
    catalog: Arc<Leader>,
    closed: impl Future<Output = ()> + Send + 'static,
) -> JoinHandle<()> {
    let refreshing = async move {
        loop {
            sleep(REFRESH_INTERVAL).await;
            if nodes.has_discovered() {
                _ = timeout(REFRESH_INTERVAL, refresh(&nodes, &catalog)).await;
            }
        }
    };
    tokio::spawn(async {
        tokio::select! {
            () = refreshing => {}
            () = closed => {}
        }
    })
}

async fn refresh(nodes: &Nodes, catalog: &Leader) -> Result<StatusResponse> {
    let asking = catalog.call(Duration::ZERO, |connection| {
        let (mut admin, address) = (connection.admin(), connection.address.clone());
        async move {
            let response = admin.status(StatusRequest {}).await?;
            let status = response.get_ref();
            nodes.learn(&address, status)?;
            // Such a node may be cut off from the changes, so another is asked.
            if status.catalog.as_ref().is_none_or(|catalog| catalog.leader.is_empty()) {
                return Err(Status::unavailable("the node knows of no leader"));
            }
            Ok(response)
        }
    });
    asking.await
}
