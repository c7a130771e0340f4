//! What the conformance suite cannot reach: drops, very short timeouts and several runtimes.
//!
//! Start a new cluster of one node, name it in `TENURE_ADDRESS`, and run
//! `cargo test --test with_a_node -- --ignored`.

use std::sync::Arc;
use std::time::Duration;

use tenure::{Client, Consumer, Error, Message, PollOptions};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

const GROUP: &str = "workers";
/// Less than a lease, so that nothing passes merely because a lease has ended.
const PATIENCE: Duration = Duration::from_secs(15);

fn client() -> Client {
    Client::from_env().unwrap()
}

async fn until(condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("the condition should come true");
}

/// A consumer of its own client, which has handed out "taken" and has "buffered" in its buffer.
async fn busy_consumer(stream: &str) -> (Consumer, Message) {
    let client = client();
    client.publish_many(stream, ["taken", "buffered"]).await.unwrap();
    let consumer = client.consume(stream, GROUP).await.unwrap();
    let taken = consumer.next().await.unwrap().unwrap();
    assert_eq!(client.ledger(stream, GROUP).await.unwrap().inflight, 2);
    (consumer, taken)
}

/// The attempts of the two records, once both are Ready again.
async fn next_attempts(stream: &str) -> Vec<u32> {
    let client = client();
    until(async || client.ledger(stream, GROUP).await.unwrap().ready == 2).await;
    let options = PollOptions { limit: 2, ..PollOptions::default() };
    client.poll(stream, GROUP, options).await.unwrap().iter().map(Message::attempts).collect()
}

#[tokio::test]
#[ignore = "needs a node"]
async fn a_dropped_message_is_retried() {
    let (consumer, taken) = busy_consumer("dropped-message").await;
    consumer.next().await.unwrap().unwrap().complete().await.unwrap();

    drop(taken);

    let again = timeout(PATIENCE, consumer.next()).await.unwrap().unwrap().unwrap();
    assert_eq!((again.text(), again.attempts()), (Ok("taken"), 2));
}

#[tokio::test]
#[ignore = "needs a node"]
async fn a_dropped_consumer_retries_what_it_handed_out_and_releases_the_rest() {
    let (consumer, taken) = busy_consumer("dropped-consumer").await;

    drop(consumer);

    assert_eq!(next_attempts("dropped-consumer").await, [2, 1]);
    assert!(matches!(taken.complete().await, Err(Error::LeaseLost { .. })));
}

#[tokio::test]
#[ignore = "needs a node"]
async fn a_dropped_client_gives_everything_back_and_leaves_no_task() {
    let held = busy_consumer("dropped-client").await;
    let subscription = client().subscribe("dropped-client", tenure::Start::New).await.unwrap();

    drop((held, subscription));

    until(async || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
    assert_eq!(next_attempts("dropped-client").await, [2, 1]);
}

#[tokio::test]
#[ignore = "needs a node"]
async fn a_dropped_polled_message_stays_leased() {
    let polling = client();
    polling.publish("dropped-polled", "job").await.unwrap();

    drop(polling.poll("dropped-polled", GROUP, PollOptions::default()).await.unwrap());
    polling.close().await;

    assert_eq!(client().ledger("dropped-polled", GROUP).await.unwrap().inflight, 1);
}

#[test]
#[ignore = "needs a node"]
fn a_client_outlives_a_runtime() {
    let client = client();
    for offset in 0..2 {
        let receipt = Runtime::new().unwrap().block_on(client.publish("runtimes", "job"));
        assert_eq!(receipt.unwrap().offset, offset);
    }
}

/// Passes connections on to the node. `freeze` silences those that are open.
async fn relay(listener: TcpListener, freeze: Arc<Notify>) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let mut node = TcpStream::connect(std::env::var("TENURE_ADDRESS").unwrap()).await.unwrap();
        let freeze = freeze.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = copy_bidirectional(&mut caller, &mut node) => {}
                () = freeze.notified() => std::future::pending().await,
            }
        });
    }
}

async fn relayed_client() -> (Client, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (Client::builder().address(address).build().unwrap(), listener)
}

async fn answers_within(client: &Client, patience: Duration) -> bool {
    let answer = timeout(patience, client.ledger("nowhere", GROUP)).await;
    matches!(answer, Ok(Err(Error::NotFound(_))))
}

#[tokio::test]
#[ignore = "needs a node"]
async fn calls_with_a_short_timeout_leave_a_frozen_connection() {
    let ((client, listener), freeze) = (relayed_client().await, Arc::new(Notify::new()));
    tokio::spawn(relay(listener, freeze.clone()));
    assert!(answers_within(&client, PATIENCE).await);

    freeze.notify_waiters();

    until(async || answers_within(&client, Duration::from_secs(1)).await).await;
}

#[tokio::test]
#[ignore = "needs a node"]
async fn calls_with_a_timeout_below_the_backoff_recover_from_an_outage() {
    let (client, listener) = relayed_client().await;
    let outage = async {
        for _ in 0..24 {
            drop(listener.accept().await.unwrap());
        }
    };
    tokio::select! {
        _ = answers_within(&client, PATIENCE) => panic!("the client gave up"),
        () = outage => {}
    }

    tokio::spawn(relay(listener, Arc::default()));

    until(async || answers_within(&client, Duration::from_millis(120)).await).await;
}
