//! Each op, as a call of the client.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tenure::{Client, ConsumeOptions, Consumer, Message, PollOptions, Subscription};

use crate::json::{self, Failure, duration, list, number, text};
use crate::load;

pub struct Driver {
    client: Client,
    sources: Handles<Source>,
    messages: Handles<Message>,
}

enum Source {
    Consumer(Consumer),
    Subscription(Subscription),
}

/// Values that later calls name by number.
struct Handles<T>(Mutex<Vec<Arc<T>>>);

impl<T> Handles<T> {
    fn add(&self, value: T) -> Value {
        let mut values = self.0.lock().unwrap();
        values.push(Arc::new(value));
        values.len().into()
    }

    fn get(&self, handle: &Value) -> Arc<T> {
        self.0.lock().unwrap()[number(handle) as usize - 1].clone()
    }
}

impl Driver {
    pub fn new(client: Client) -> Self {
        Self { client, sources: Handles(Mutex::default()), messages: Handles(Mutex::default()) }
    }

    pub async fn run(&self, call: &Value) -> Result<Value, Failure> {
        let client = match duration(&call["timeout_ms"]) {
            Some(timeout) => &self.client.with_timeout(timeout),
            None => &self.client,
        };
        let [stream, group] = ["stream", "group"].map(|name| call[name].as_str().unwrap_or(""));
        Ok(match text(&call["op"]) {
            "publish" => {
                json::receipt(&client.publish(stream, json::outgoing(&call["record"])).await?)
            }
            "publish_many" => {
                let records: Vec<_> = list(&call["records"]).iter().map(json::outgoing).collect();
                client.publish_many(stream, records).await?.iter().map(json::receipt).collect()
            }
            "poll" => {
                let options = PollOptions {
                    limit: number(&call["limit"]) as usize,
                    wait: duration(&call["wait_ms"]).unwrap_or_default(),
                    lease: duration(&call["lease_ms"]),
                };
                let messages = client.poll(stream, group, options).await?;
                messages.into_iter().map(|message| self.hand_out(message)).collect()
            }
            "settle" => settle(&self.messages.get(&call["message"]), call).await?.into(),
            "complete_many" => self.complete_many(list(&call["messages"])).await?,
            "consume" => {
                let default = ConsumeOptions::default();
                let options = ConsumeOptions {
                    prefetch: call["prefetch"].as_u64().map_or(default.prefetch, |n| n as usize),
                    max_hold: duration(&call["max_hold_ms"]).unwrap_or(default.max_hold),
                };
                let consumer = client.consume_with(stream, group, options).await?;
                self.sources.add(Source::Consumer(consumer))
            }
            "subscribe" => {
                let subscription = client.subscribe(stream, json::start(&call["start"])).await?;
                self.sources.add(Source::Subscription(subscription))
            }
            "next" => match &*self.sources.get(&call["source"]) {
                Source::Consumer(source) => source.next().await?.map(|m| self.hand_out(m)).into(),
                Source::Subscription(source) => {
                    source.next().await?.as_ref().map(json::record).into()
                }
            },
            "close" => {
                match &*self.sources.get(&call["source"]) {
                    Source::Consumer(source) => source.close().await,
                    Source::Subscription(source) => source.close(),
                }
                Value::Null
            }
            "ledger" => json::ledger(client.ledger(stream, group).await?),
            "flood" => load::flood(client, call).await?,
            "drain" => match &*self.sources.get(&call["source"]) {
                Source::Consumer(source) => load::drain(client, source, call).await?,
                Source::Subscription(_) => panic!("only a consumer can be drained"),
            },
            op => return Err(Failure::new("UnknownOp", op)),
        })
    }

    fn hand_out(&self, message: Message) -> Value {
        let mut fields = json::record(&message);
        fields["attempts"] = message.attempts().into();
        fields["handle"] = self.messages.add(message);
        fields
    }

    async fn complete_many(&self, handles: &[Value]) -> tenure::Result<Value> {
        let held: Vec<_> = handles.iter().map(|handle| self.messages.get(handle)).collect();
        let messages: Vec<&Message> = held.iter().map(Arc::as_ref).collect();
        let lost = self.client.complete_many(messages.clone()).await?;
        let is_lost = |message| lost.iter().any(|lost| std::ptr::eq(*lost, message));
        let handles = handles.iter().zip(messages).filter(|(_, message)| is_lost(*message));
        Ok(handles.map(|(handle, _)| handle.clone()).collect())
    }
}

async fn settle(message: &Message, call: &Value) -> tenure::Result<()> {
    match (text(&call["verb"]), duration(&call["duration_ms"]), call["reason"].as_str()) {
        ("complete", ..) => message.complete().await,
        ("retry", _, None) => message.retry().await,
        ("retry", _, Some(reason)) => message.retry_with_reason(reason).await,
        ("retry_after", Some(delay), None) => message.retry_after(delay).await,
        ("retry_after", Some(delay), Some(reason)) => {
            message.retry_after_with_reason(delay, reason).await
        }
        ("fail", _, None) => message.fail().await,
        ("fail", _, Some(reason)) => message.fail_with_reason(reason).await,
        ("release", None, _) => message.release().await,
        ("release", Some(delay), _) => message.release_after(delay).await,
        ("extend", Some(lease), _) => message.extend(lease).await,
        _ => panic!("not a settlement: {call}"),
    }
}
