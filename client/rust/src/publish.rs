//! Publishing: routes a call's records to their shards, and cuts them into batches.
//!
//! The shards are served concurrently, but each gets a call's batches one at a time. So a batch
//! that has to be sent again is never overtaken by a later one.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use crate::net::catalog::Route;
use crate::net::leader::backoff;
use crate::net::request::{self, Append, Request};
use crate::{Client, Error, MIB, Outgoing, PublishManyError, Result, batch};

/// No cluster accepts more, and a far larger request would break the link for every caller.
const MAX_RECORD_BYTES: usize = 33 * MIB;

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Receipt {
    /// The shard that holds it.
    pub shard: u32,
    /// Its place in the stream's log on that shard.
    pub offset: u64,
    /// Its id was seen before, so nothing was stored. The offset is the one given then.
    pub duplicate: bool,
}

impl Client {
    /// Stores a record, creating the stream if need be. It returns once a majority of the shard's
    /// replicas have the record on disk. Concurrent calls share requests.
    ///
    /// If the future is dropped, the record is not sent, unless it has been already.
    pub async fn publish(&self, stream: &str, record: impl Into<Outgoing>) -> Result<Receipt> {
        self.publish_all(stream, vec![record.into()]).await?.swap_remove(0)
    }

    /// Stores any number of records, which keep their order on each shard. The receipts are in the
    /// order given. It is not atomic: the error says what became of each record.
    pub async fn publish_many(
        &self,
        stream: &str,
        records: impl IntoIterator<Item = impl Into<Outgoing>>,
    ) -> Result<Vec<Receipt>, PublishManyError> {
        let records: Vec<_> = records.into_iter().map(Into::into).collect();
        let count = records.len();
        let results = self.publish_all(stream, records).await;
        let results = results.unwrap_or_else(|error| vec![Err(error); count]);
        match Error::gravest(results.iter().filter_map(|result| result.as_ref().err())) {
            Some(error) => Err(PublishManyError { error, results }),
            None => Ok(results.into_iter().flatten().collect()),
        }
    }

    /// Fails as a whole only if nothing was sent.
    async fn publish_all(
        &self,
        stream: &str,
        records: Vec<Outgoing>,
    ) -> Result<Vec<Result<Receipt>>> {
        let deadline = self.deadline()?;
        let Some(largest) = records.iter().map(Outgoing::size).max() else { return Ok(Vec::new()) };
        if largest > MAX_RECORD_BYTES {
            let why = format!("a record has {largest} bytes, and no payload may pass 32 MiB");
            return Err(Error::TooLarge(why));
        }
        let room = Arc::new(self.reserve(&records, deadline).await?);
        let route = self.catalog().route(stream, None, deadline).await?;
        let mut call = Call { client: self, route, room, deadline };
        let mut sent = call.send(records.into_iter().enumerate()).await;

        // The stream may have been deleted and made anew, perhaps on other shards.
        let is_stale = |(_, result): &mut Sent| matches!(result, Err(Error::NotFound(_)));
        let mut stale: Vec<_> = sent.extract_if(.., is_stale).collect();
        if !stale.is_empty() {
            self.catalog().forget(&call.route);
            match self.catalog().route(stream, None, deadline).await {
                Ok(route) => {
                    call.route = route;
                    let records = stale.iter().flat_map(|(part, _)| part.numbered());
                    let mut records: Vec<_> = records.collect();
                    records.sort_by_key(|(position, _)| *position);
                    stale = call.send(records).await;
                }
                Err(error) => stale.iter_mut().for_each(|(_, result)| *result = Err(error.clone())),
            }
        }

        let mut results = Vec::new();
        for (part, result) in sent.into_iter().chain(stale) {
            let positions = part.positions.into_iter();
            match result {
                Ok(receipts) => results.extend(positions.zip(receipts.into_iter().map(Ok))),
                Err(error) => results.extend(positions.map(|at| (at, Err(error.clone())))),
            }
        }
        results.sort_by_key(|(position, _)| *position);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// A record with its position in the call.
type Numbered = (usize, Outgoing);
type Sent = (Part, Result<Vec<Receipt>>);

/// As many of a call's records for one shard as fit in a batch.
struct Part {
    positions: Vec<usize>,
    records: Arc<[Outgoing]>,
    size: usize,
}

impl Part {
    fn numbered(&self) -> impl Iterator<Item = Numbered> {
        self.positions.iter().copied().zip(self.records.iter().cloned())
    }
}

struct Call<'c> {
    client: &'c Client,
    route: Arc<Route>,
    room: Arc<OwnedSemaphorePermit>,
    deadline: Instant,
}

impl Call<'_> {
    async fn send(&self, records: impl IntoIterator<Item = Numbered>) -> Vec<Sent> {
        let shards = &self.route.shards;
        let (mut by_shard, turn) = (vec![Vec::new(); shards.len()], self.route.next_turn());
        for (position, record) in records {
            let text = [&record.key, &record.id].into_iter().find(|text| !text.is_empty());
            let hash = text.map(|text| crc32fast::hash(text.as_bytes()) as usize);
            by_shard[hash.unwrap_or(turn) % shards.len()].push((position, record));
        }
        let mut sends = Vec::new();
        for (&shard, records) in shards.iter().zip(by_shard) {
            if !records.is_empty() {
                sends.push(self.send_to(shard, records));
            }
        }
        join_all(sends).await.into_iter().flatten().collect()
    }

    async fn send_to(&self, shard: u32, records: Vec<Numbered>) -> Vec<Sent> {
        let (mut records, mut sent) = (records.into_iter(), Vec::new());
        while !records.as_slice().is_empty() {
            let (mut count, mut size) = (0, 0);
            for (_, record) in records.as_slice().iter().take(batch::MAX_RECORDS) {
                if count > 0 && size + record.size() > self.route.batch_bytes {
                    break;
                }
                (count, size) = (count + 1, size + record.size());
            }
            let (positions, taken): (_, Vec<_>) = records.by_ref().take(count).unzip();
            let part = Part { positions, records: taken.into(), size };
            let result = self.append(shard, &part).await;
            sent.push((part, result));
        }
        sent
    }

    async fn append(&self, shard: u32, part: &Part) -> Result<Vec<Receipt>> {
        let link = self.client.link(shard)?;
        let mut refusals = 0;
        loop {
            if Instant::now() >= self.deadline {
                return Err(link.leader.unavailable());
            }
            let (reply, pending) = request::reply();
            link.send(Request::Append(Append {
                route: self.route.clone(),
                records: part.records.clone(),
                size: part.size,
                may_share: true,
                reply,
                _room: self.room.clone(),
            }));
            refusals += 1;
            let result = pending.wait(self.deadline, &link.leader).await;
            let Err(Error::Unavailable(_)) = result else { return result };
            let pause = backoff(refusals);
            if link.has_ended() || Instant::now() + pause >= self.deadline {
                return result;
            }
            sleep(pause).await;
        }
    }
}
