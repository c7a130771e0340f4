//! A worker that sends the emails of stream `emails`, and shows each way to settle a message.
//!
//! Run it with `cargo run --example worker`. `TENURE_ADDRESS` names a node.

use std::time::Duration;

use tenure::{Client, Error, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env()?;
    let mut stop = std::pin::pin!(stop_signal()?);
    let consumer = client.consume("emails", "senders").await?;
    loop {
        let next = tokio::select! {
            next = consumer.next() => next?,
            _ = &mut stop => None,
        };
        let Some(message) = next else { break };
        match send(&message).await {
            // The message runs again, here or at another worker, unless it was settled after all.
            Err(Error::LeaseLost { .. } | Error::Unavailable(_) | Error::OutcomeUnknown(_)) => {
                eprintln!("could not settle offset {}", message.offset);
            }
            result => result?,
        }
    }
    consumer.close().await;
    Ok(())
}

async fn send(message: &Message) -> tenure::Result<()> {
    let address = message.text().unwrap_or_default();
    let is_first_attempt = message.attempts() == 1;
    if !address.contains('@') {
        message.fail_with_reason("not an address").await
    } else if address.ends_with("@busy.example") && is_first_attempt {
        message.retry_after(Duration::from_secs(1)).await
    } else if address.ends_with("@flaky.example") && is_first_attempt {
        message.retry().await
    } else {
        println!("sent to {address}");
        message.complete().await
    }
}

/// Ready on SIGTERM or Ctrl-C.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
