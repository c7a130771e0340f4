//! The link to one shard's leader: a gRPC stream that carries the session and every consumer.
//!
//! One task owns the link and takes requests from a channel. It connects when there is work, and
//! reconnects, to whichever node leads by then, for as long as there is. Each turn it takes in what
//! has arrived and sends at most one frame. It never waits for a send or for a consumer, so it is
//! always ready to read.
//!
//! The channels have no bounds of their own. Appends are bounded by the client's queue, settlements
//! by the messages that are held, and frames by having one write in flight.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Streaming;

use super::crowd::{self, Crowd};
use super::failure::Failure;
use super::leader::{Leader, stall_timeout};
use super::nodes::{Connection, Nodes};
use super::request::Request;
use super::session::Session;
use crate::Result;
use crate::consume::{Holdings, Window};
use crate::proto::{ClientFrame, Open, ServerFrame};

const PING_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Link {
    pub shard: u32,
    pub leader: Arc<Leader>,
    requests: UnboundedSender<Request>,
}

impl Link {
    /// Starts the link's task. Whatever it has left to do is dropped once `cutoff` is ready.
    pub fn spawn(
        shard: u32,
        nodes: Arc<Nodes>,
        cutoff: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let leader = Arc::new(Leader::new(format!("shard {shard}"), nodes));
        let (sender, requests) = unbounded_channel();
        let task = Task {
            shard,
            leader: leader.clone(),
            requests,
            session: Session::default(),
            consumers: HashMap::new(),
            crowd: Crowd::default(),
            stalls: 0,
            finishing: false,
        };
        tokio::spawn(async move {
            tokio::select! {
                () = task.run() => {}
                () = cutoff => {}
            }
        });
        Self { shard, leader, requests: sender }
    }

    /// If the task has ended, the request is dropped, which tells its caller so.
    pub fn send(&self, request: Request) {
        _ = self.requests.send(request);
    }

    pub fn has_ended(&self) -> bool {
        self.requests.is_closed()
    }

    pub async fn ended(&self) {
        self.requests.closed().await;
    }
}

struct Task {
    shard: u32,
    leader: Arc<Leader>,
    requests: UnboundedReceiver<Request>,
    session: Session,
    /// By consumer id.
    consumers: HashMap<String, Arc<Window>>,
    crowd: Crowd,
    /// How many links in a row fell silent.
    stalls: u32,
    finishing: bool,
}

impl Task {
    async fn run(mut self) {
        loop {
            self.take_requests();
            self.session.queue.drop_abandoned();
            if self.has_work() {
                if let Err(error) = self.connect_and_serve().await {
                    self.session.abort(&error);
                    for (_, window) in self.consumers.drain() {
                        window.refused(self.shard, error.clone());
                    }
                }
            } else if self.finishing {
                return;
            } else {
                let request = self.requests.recv().await;
                self.take(request.unwrap_or(Request::Finish));
            }
        }
    }

    fn has_work(&self) -> bool {
        self.session.is_writing() || !self.session.queue.is_empty() || !self.consumers.is_empty()
    }

    fn take_requests(&mut self) {
        // In this order, so that the last settlements of a consumer that has left are seen.
        self.consumers.retain(|_, window| !window.has_left(self.shard));
        while let Ok(request) = self.requests.try_recv() {
            self.take(request);
        }
    }

    /// Takes requests until their [`Crowd`] is complete, or a step has brought none.
    async fn gather_requests(&mut self) {
        tokio::task::yield_now().await;
        self.take_requests();
        let mut before = 0;
        for _ in 0..crowd::MAX_STEPS {
            let is_growing = self.crowd.arrived > before;
            if self.session.is_writing() || !(is_growing && self.crowd.is_incomplete()) {
                break;
            }
            before = self.crowd.arrived;
            sleep(crowd::STEP).await;
            self.take_requests();
        }
    }

    fn take(&mut self, request: Request) {
        self.crowd.arrived +=
            usize::from(matches!(request, Request::Append(_) | Request::Settle(_)));
        match request {
            Request::Append(append) => self.session.queue.appends.push_back(append),
            Request::Settle(settlement) => self.session.queue.settlements.push_back(settlement),
            Request::Attach(window) => _ = self.consumers.insert(window.id.clone(), window),
            Request::Wake => {}
            Request::Finish => self.finishing = true,
        }
    }

    /// One try at a link. It fails only if another would be of no use.
    async fn connect_and_serve(&mut self) -> Result<()> {
        let Some(connection) = self.leader.connect().await? else { return Ok(()) };
        let Err(failure) = self.serve(&connection).await else { return Ok(()) };
        self.consumers.values().for_each(|window| window.disconnected(self.shard));
        self.leader.failed(&connection, failure)
    }

    async fn serve(&mut self, connection: &Connection) -> Result<(), Failure> {
        let opening = timeout(stall_timeout(0), self.open(connection));
        let (outbound, inbound) = opening.await.map_err(|_| Failure::silence())??;
        let ended = self.exchange(outbound, inbound).await;
        if let Err(Failure::NotLeader { .. }) = ended {
            self.session.take_back_write();
        }
        ended
    }

    async fn open(
        &mut self,
        connection: &Connection,
    ) -> Result<(UnboundedSender<ClientFrame>, Streaming<ServerFrame>), Failure> {
        let (outbound, mut frames) = unbounded_channel();
        let open = Some(Open { shard: self.shard, session: self.session.id });
        _ = outbound.send(ClientFrame { open, ..ClientFrame::default() });
        let frames = stream::poll_fn(move |context| frames.poll_recv(context));
        let mut inbound = connection.broker().link(frames).await?.into_inner();
        let opened = inbound.message().await?.and_then(|frame| frame.opened).ok_or_else(hung_up)?;
        if let Some(write) = self.session.opened(opened.session) {
            _ = outbound.send(ClientFrame { writes: vec![write], ..ClientFrame::default() });
        }
        Ok((outbound, inbound))
    }

    async fn exchange(
        &mut self,
        outbound: UnboundedSender<ClientFrame>,
        mut inbound: Streaming<ServerFrame>,
    ) -> Result<(), Failure> {
        // When to ping or, once that is done, when to give up. `None` while nothing is awaited.
        let (mut check_at, mut pinged) = (None, false);
        loop {
            self.gather_requests().await;
            let (now, mut frame) = (Instant::now(), self.next_frame());
            if !self.has_work() {
                if self.finishing {
                    return Ok(());
                }
                (check_at, pinged) = (None, false);
            } else if now >= *check_at.get_or_insert(now + PING_AFTER) && !pinged {
                (frame.ping, pinged) = (true, true);
                check_at = Some(now + stall_timeout(self.stalls) - PING_AFTER);
            }
            if frame != ClientFrame::default() {
                _ = outbound.send(frame);
            }
            let wake_at = self.renewal_times().chain(check_at).min();
            tokio::select! {
                biased;
                frame = inbound.message() => {
                    self.receive(frame?.ok_or_else(hung_up)?)?;
                    self.leader.served();
                    (check_at, pinged, self.stalls) = (None, false, 0);
                }
                () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => {
                    if pinged && check_at <= Some(Instant::now()) {
                        self.stalls += 1;
                        return Err(Failure::silence());
                    }
                }
                Some(request) = self.requests.recv() => self.take(request),
            }
        }
    }

    /// When each consumer next renews. While a write is in flight, renewals wait for its answer.
    fn renewal_times(&self) -> impl Iterator<Item = Instant> {
        let consumers = self.consumers.values().filter(|_| !self.session.is_writing());
        consumers.filter_map(|window| window.with_holdings(self.shard, |held| held.renew_at()))
    }

    fn next_frame(&mut self) -> ClientFrame {
        let mut frame = ClientFrame::default();
        let windows = self.consumers.values();
        if !self.session.is_writing() {
            // Ahead of the queue, so that a renewal cannot undo an `extend` that waits there.
            let due = |window: &Arc<Window>| window.with_holdings(self.shard, Holdings::renewals);
            for renewal in windows.clone().flat_map(due) {
                self.session.queue.settlements.push_front(renewal);
            }
            if let Some(write) = self.session.next_write() {
                frame.writes.push(write);
                self.crowd.written();
            }
        }
        // Credit must not overtake the settlements that freed it.
        if !frame.writes.is_empty() || self.session.queue.settlements.is_empty() {
            frame.demands.extend(windows.filter_map(|window| window.demand(self.shard)));
        }
        frame
    }

    fn receive(&mut self, frame: ServerFrame) -> Result<(), Failure> {
        for answer in frame.answers {
            self.session.answer(self.shard, answer)?;
        }
        for delivery in frame.deliveries {
            if let Some(window) = self.consumers.get(&delivery.consumer) {
                window.deliver(self.shard, delivery);
            }
        }
        for notice in frame.notices {
            if let Some(window) = self.consumers.get(&notice.consumer) {
                window.notice(self.shard, notice);
            }
        }
        Ok(())
    }
}

fn hung_up() -> Failure {
    Failure::Interrupted("the node ended the link".into())
}
