//! Records to and from a `Batch`, which holds them by column.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use prost::Message as _;

use crate::{Error, Outgoing, Record, Result, proto, time};

pub const MAX_RECORDS: usize = 4096;

pub fn encode(records: &[&Outgoing]) -> Bytes {
    let payloads: Vec<&[u8]> = records.iter().map(|record| &*record.payload).collect();
    let mut batch = proto::Batch {
        version: 1,
        payload_sizes: payloads.iter().map(|payload| payload.len() as u32).collect(),
        payloads: payloads.concat().into(),
        keys: column(records, |record| record.key.clone()),
        ids: column(records, |record| record.id.clone()),
        headers: column(records, |record| {
            let pairs = record.headers.iter().flat_map(|(name, value)| [name, value]);
            proto::Headers { pairs: pairs.cloned().collect() }
        }),
        delays_ms: column(records, |record| record.delay_ms),
        priorities: column(records, |record| record.priority),
        expire_in_ms: column(records, |record| record.expires_in_ms),
        expire_at_ms: column(records, |record| record.expires_at_ms),
        due_at_ms: column(records, |record| record.due_at_ms),
        unique: column(records, |record| record.unique),
    };
    let times = batch.expire_in_ms.len() + batch.expire_at_ms.len() + batch.due_at_ms.len();
    if times + batch.priorities.len() + batch.unique.len() > 0 {
        batch.version = 2;
    }
    batch.encode_to_vec().into()
}

/// A column is left empty if no record uses it.
fn column<T: Default + PartialEq>(records: &[&Outgoing], value: impl Fn(&Outgoing) -> T) -> Vec<T> {
    let values = records.iter().map(|record| value(record));
    if values.clone().all(|value| value == T::default()) { Vec::new() } else { values.collect() }
}

pub fn decode(shard: u32, chunk: proto::Chunk) -> Result<Vec<Record>> {
    let unreadable = || Error::Unsupported(format!("shard {shard} sent an unreadable batch"));
    let batch = proto::Batch::decode(chunk.batch).map_err(|_| unreadable())?;
    let mut payloads = batch.payloads;
    if batch.payload_sizes.iter().map(|&size| size as usize).sum::<usize>() != payloads.len() {
        return Err(unreadable());
    }
    let (mut keys, mut ids) = (batch.keys.into_iter(), batch.ids.into_iter());
    let (mut headers, mut priorities) = (batch.headers.into_iter(), batch.priorities.into_iter());
    let records = batch.payload_sizes.iter().zip(chunk.first_offset..).map(|(&size, offset)| {
        let mut pairs = headers.next().unwrap_or_default().pairs.into_iter();
        Record {
            shard,
            offset,
            payload: payloads.split_to(size as usize),
            key: keys.next().filter(|key| !key.is_empty()),
            id: ids.next().filter(|id| !id.is_empty()),
            headers: std::iter::from_fn(|| pairs.next().zip(pairs.next())).collect(),
            priority: priorities.next().unwrap_or(0),
            published_at: UNIX_EPOCH + time::duration(chunk.published_at_ms),
        }
    });
    Ok(records.collect())
}
