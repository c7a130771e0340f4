//! Reading a stream's log, without a group.
//!
//! A task for each shard fetches page after page, by offset, so a failover neither skips nor
//! repeats a record. It fetches only while the channel has room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, vec};

use futures_util::{Stream, future::try_join_all, stream};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::Instant;

use crate::net::{catalog::Route, leader::Leader};
use crate::proto::{FetchRequest, FetchResponse, Position, position::At};
use crate::{Client, Error, MIB, Record, Result, batch, time};

/// Short, because a frozen leader is noticed only after it.
const LONG_POLL: Duration = Duration::from_secs(3);

/// Where a subscription begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// With the next record to be published.
    #[default]
    New,
    /// With the oldest record that is kept.
    Beginning,
    /// With the first record that was published at or after this time.
    Time(SystemTime),
    /// At an offset for each shard. A shard that is left out starts at its beginning.
    Offsets(BTreeMap<u32, u64>),
}

impl Start {
    fn on(&self, shard: u32) -> At {
        match self {
            Self::New => At::New(true),
            Self::Time(time) => At::TimeMs(time::unix_millis(*time)),
            Self::Offsets(offsets) if offsets.contains_key(&shard) => At::Offset(offsets[&shard]),
            Self::Beginning | Self::Offsets(_) => At::Beginning(true),
        }
    }
}

impl Client {
    /// Follows a stream, creating it if need be. It returns once the start is fixed, so a
    /// subscription from [`Start::New`] sees all that is published afterwards.
    pub async fn subscribe(&self, stream: &str, start: Start) -> Result<Subscription> {
        let deadline = self.deadline()?;
        let route = self.catalog().resolve(stream, None, true, deadline).await?;
        if let Start::Offsets(offsets) = &start
            && let Some(shard) = offsets.keys().find(|shard| !route.shards.contains(shard))
        {
            let why = format!("stream {stream:?} is on shards {:?}, not on {shard}", route.shards);
            return Err(Error::InvalidArgument(why));
        }
        let mut readers = Vec::new();
        for &shard in &route.shards {
            let reader = Reader { route: route.clone(), shard, leader: self.link(shard)?.leader };
            readers.push(reader.fix_start(start.on(shard), deadline));
        }
        let ((pages, receiver), closed) = (mpsc::channel(1), watch::Sender::new(false));
        for (reader, start) in try_join_all(readers).await? {
            let (pages, mut closed, client_closed) =
                (pages.clone(), closed.subscribe(), self.closed());
            tokio::spawn(async move {
                tokio::select! {
                    Err(error) = reader.follow(start, &pages) => drop(pages.send(Err(error)).await),
                    _ = closed.changed() => {}
                    () = client_closed => {}
                }
            });
        }
        let inbox = Mutex::new(Inbox { pages: receiver, page: Ok(Vec::new().into_iter()) });
        Ok(Subscription { inbox, closed, client: self.clone() })
    }
}

/// Every record of a stream from some point on: each once, and in order on each shard.
///
/// Dropping it closes it.
pub struct Subscription {
    inbox: Mutex<Inbox>,
    closed: watch::Sender<bool>,
    client: Client,
}

type Page = Result<vec::IntoIter<Record>>;

struct Inbox {
    pages: mpsc::Receiver<Page>,
    page: Page,
}

impl Subscription {
    /// The next record, or `None` once the subscription or its client is closed.
    ///
    /// It waits through an outage of any length. It fails for good, with [`Error::NotFound`], if
    /// the stream is deleted or retention overtakes the subscription. It is cancel safe.
    pub async fn next(&self) -> Result<Option<Record>> {
        let mut inbox = self.inbox.lock().await;
        while !(*self.closed.borrow() || self.client.is_closed()) {
            if let Some(record) = inbox.page.as_mut().map_err(|error| error.clone())?.next() {
                return Ok(Some(record));
            }
            let Some(page) = inbox.pages.recv().await else { break };
            inbox.page = page;
        }
        Ok(None)
    }

    /// Stops reading. A pending [`next`](Self::next) returns `None`.
    pub fn close(&self) {
        self.closed.send_replace(true);
    }

    /// The records as a [`Stream`], which ends after its first error.
    pub fn stream(&self) -> impl Stream<Item = Result<Record>> + Send + '_ {
        stream::try_unfold((), |()| async { Ok(self.next().await?.map(|record| (record, ()))) })
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// Reads one shard's part of a stream.
struct Reader {
    route: Arc<Route>,
    shard: u32,
    leader: Arc<Leader>,
}

impl Reader {
    /// Turns a start such as "new" into an offset.
    async fn fix_start(self, start: At, deadline: Instant) -> Result<(Self, FetchResponse)> {
        let fixed = self.leader.until(deadline, self.fetch(start, 0, Duration::ZERO)).await?;
        Ok((self, fixed))
    }

    async fn follow(&self, start: FetchResponse, pages: &mpsc::Sender<Page>) -> Result<()> {
        let FetchResponse { mut next_offset, mut end_offset, .. } = start;
        loop {
            let page = self.fetch(At::Offset(next_offset), MIB as u64, LONG_POLL).await?;
            if page.end_offset < end_offset {
                let (shard, stream) = (self.shard, &self.route.stream);
                let why = format!("shard {shard} has lost records of {stream:?}, as in a restore");
                return Err(Error::NotFound(why));
            }
            (next_offset, end_offset) = (page.next_offset, page.end_offset);
            let mut records = Vec::new();
            for chunk in page.chunks {
                records.extend(batch::decode(self.shard, chunk)?);
            }
            if !records.is_empty() && pages.send(Ok(records.into_iter())).await.is_err() {
                return Ok(());
            }
        }
    }

    async fn fetch(&self, start: At, max_bytes: u64, wait: Duration) -> Result<FetchResponse> {
        let request = FetchRequest {
            stream: self.route.stream.clone(),
            stream_id: self.route.stream_id,
            shard: Some(self.shard),
            start: Some(Position { at: Some(start) }),
            max_bytes,
            wait_ms: time::millis(wait),
        };
        let fetch = self.leader.call(wait, |connection| {
            let (mut broker, request) = (connection.broker(), request.clone());
            async move { broker.fetch(request).await }
        });
        fetch.await
    }
}
