//! The client's values, to and from the driver's JSON. A malformed call panics.

use std::fmt::Display;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tenure::{Error, Ledger, Outgoing, PublishManyError, Receipt, Record, Start};

pub fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().expect("a number")
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

pub fn bytes(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text(value)).expect("base64")
}

/// A `Duration` cannot be negative, so those become zero.
pub fn duration(millis: &Value) -> Option<Duration> {
    millis.as_f64().map(|millis| Duration::from_millis(millis as u64))
}

fn time(millis: &Value) -> Option<SystemTime> {
    duration(millis).map(|since| UNIX_EPOCH + since)
}

pub fn outgoing(fields: &Value) -> Outgoing {
    let mut record = Outgoing::new(bytes(&fields["payload"]));
    for (name, value) in fields.as_object().expect("a record") {
        record = match (name.as_str(), value) {
            ("payload", _) | (_, Value::Null | Value::Bool(false)) => record,
            ("key", _) => record.key(text(value)),
            ("id", _) => record.id(text(value)),
            ("headers", Value::Object(headers)) => headers
                .iter()
                .fold(record, |record, (name, value)| record.header(name, text(value))),
            ("delay_ms", _) => record.delay(duration(value).unwrap()),
            ("due_at_ms", _) => record.due_at(time(value).unwrap()),
            ("priority", _) => record.priority(value.as_i64().unwrap() as i32),
            ("expires_in_ms", _) => record.expires_in(duration(value).unwrap()),
            ("expires_at_ms", _) => record.expires_at(time(value).unwrap()),
            ("unique", _) => record.unique(),
            _ => panic!("a record has no {name}"),
        };
    }
    record
}

pub fn start(value: &Value) -> Start {
    if let Some(offsets) = value["offsets"].as_object() {
        let offsets = offsets.iter().map(|(shard, at)| (shard.parse().unwrap(), number(at)));
        Start::Offsets(offsets.collect())
    } else if let Some(time) = time(&value["time_ms"]) {
        Start::Time(time)
    } else if value == "beginning" {
        Start::Beginning
    } else {
        Start::New
    }
}

pub fn receipt(receipt: &Receipt) -> Value {
    json!({"shard": receipt.shard, "offset": receipt.offset, "duplicate": receipt.duplicate})
}

pub fn record(record: &Record) -> Value {
    json!({
        "shard": record.shard,
        "offset": record.offset,
        "payload": BASE64_STANDARD.encode(&record.payload),
        "key": record.key,
        "id": record.id,
        "headers": record.headers,
        "priority": record.priority,
        "published_at_ms": record.published_at.duration_since(UNIX_EPOCH).unwrap().as_millis(),
    })
}

pub fn ledger(ledger: Ledger) -> Value {
    json!({
        "published": ledger.published,
        "ready": ledger.ready,
        "delayed": ledger.delayed,
        "inflight": ledger.inflight,
        "completed": ledger.completed,
        "dead": ledger.dead,
        "discarded": ledger.discarded,
    })
}

/// The `error` of an answer.
pub struct Failure(pub Value);

impl Failure {
    pub fn new(kind: &str, message: impl Display) -> Self {
        Self(json!({"kind": kind, "message": message.to_string()}))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let variant: String =
            format!("{error:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        let mut failure = Self::new(&variant, &error);
        if let Error::LeaseLost { state } = error {
            failure.0["state"] = state.map(|state| format!("{state:?}").to_lowercase()).into();
        }
        failure
    }
}

impl From<PublishManyError> for Failure {
    fn from(PublishManyError { error, results, .. }: PublishManyError) -> Self {
        let mut failure = Self::from(error);
        let results = results.into_iter().map(|result| match result {
            Ok(stored) => receipt(&stored),
            Err(error) => Self::from(error).0,
        });
        failure.0["results"] = results.collect();
        failure
    }
}
