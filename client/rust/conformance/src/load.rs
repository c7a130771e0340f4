//! `flood` and `drain`, which serve the benchmark.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use serde_json::{Value, json};
use tenure::{Client, Consumer, Error, Message};
use tokio::task::JoinSet;

use crate::json::{Failure, bytes, duration, number, text};

pub async fn flood(client: &Client, call: &Value) -> Result<Value, Failure> {
    let end = Instant::now() + duration(&call["duration_ms"]).expect("a duration");
    let (batch, published) = (number(&call["batch"]), Arc::new(AtomicU64::new(0)));
    let mut senders = JoinSet::new();
    for _ in 0..number(&call["senders"]) {
        let (client, published) = (client.clone(), published.clone());
        let (stream, filler) = (text(&call["stream"]).to_owned(), bytes(&call["filler"]));
        senders.spawn(async move {
            let payload = |number: u64| [&number.to_le_bytes(), &filler[..]].concat();
            while Instant::now() < end {
                let first = published.fetch_add(batch, Ordering::Relaxed);
                if batch == 1 {
                    client.publish(&stream, payload(first)).await?;
                } else {
                    client.publish_many(&stream, (first..first + batch).map(payload)).await?;
                }
            }
            Ok::<_, Failure>(())
        });
    }
    senders.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(published.load(Ordering::Relaxed).into())
}

pub async fn drain(client: &Client, consumer: &Consumer, call: &Value) -> Result<Value, Failure> {
    let (batch, filler) = (number(&call["batch"]) as usize, bytes(&call["filler"]));
    let (mut distinct, mut damaged, mut completions) = (HashSet::new(), 0, JoinSet::new());
    while let Some(first) = consumer.next().await? {
        let mut messages = vec![first];
        while messages.len() < batch
            && let Some(message) = at_hand(consumer).await?
        {
            messages.push(message);
        }
        for message in &messages {
            match message.payload.split_first_chunk() {
                Some((number, rest)) if rest == filler => {
                    distinct.insert(u64::from_le_bytes(*number));
                }
                _ => damaged += 1,
            }
        }
        let client = client.clone();
        completions.spawn(async move {
            match batch {
                1 => messages[0].complete().await,
                _ => client.complete_many(&messages).await.map(drop),
            }
        });
        while let Some(completion) = completions.try_join_next() {
            completion.expect("no panic")?;
        }
    }
    completions.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(json!({"distinct": distinct.len(), "damaged": damaged}))
}

/// The next message, if it needs no wait.
async fn at_hand(consumer: &Consumer) -> Result<Option<Message>, Error> {
    tokio::select! {
        biased;
        next = consumer.next() => next,
        () = std::future::ready(()) => Ok(None),
    }
}
