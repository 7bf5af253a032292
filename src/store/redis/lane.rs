//! The way to one Redis server: a queue, batches, and a breaker.
//!
//! Transactions that arrive while earlier ones are under way go together in the next script call,
//! so an idle service adds no delay and a busy one few calls. Any fault opens the breaker: callers
//! are then turned away at once, until a new connection has proved that it can write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fred::error::{Error, ErrorKind};
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use metrics::Histogram;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Shard;
use super::connection::{Connection, within};
use super::room::{MOST_SEATS, Room, Seat};
use super::route::Route;
use super::wire::{Batch, Reply};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::store::{Outcomes, Step};
use crate::telemetry::catalog;

/// Bounds how long one script call keeps Redis to itself.
const BATCH_STEPS: usize = 512;
/// A second batch hides the round trip. More would only make each smaller.
const BATCHES_UNDER_WAY: usize = 2;
/// The keys of one request reach a shard one by one, and must not wait for each other's replies.
const SHARD_BATCHES_UNDER_WAY: usize = 32;
/// Shorter than the L1's memory, so that an erasure has reached every replica once that has passed.
const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

pub struct Job {
    pub steps: Vec<Step>,
    /// A node of a Cluster has sent it here with ASK.
    pub is_asked: bool,
    pub redirects: u8,
    deadline: Instant,
    reply: oneshot::Sender<(Outcomes, Millis)>,
    _seat: Seat,
}

/// A transaction on its way. Dropping this does not call it back.
pub struct Pending(Option<(oneshot::Receiver<(Outcomes, Millis)>, Instant)>);

impl Pending {
    pub(super) fn unsent() -> Self {
        Self(None)
    }

    /// The outcomes and Redis's time, or nothing if no answer came by the deadline.
    pub async fn received(self) -> Option<(Outcomes, Millis)> {
        let (reply, deadline) = self.0?;
        tokio::time::timeout_at(deadline, reply).await.ok()?.ok()
    }
}

pub struct Lane {
    jobs: mpsc::Sender<Job>,
    room: Room,
    is_up: Arc<AtomicBool>,
    first_error: Option<oneshot::Receiver<Option<Error>>>,
    _driver: AbortOnDropHandle<()>,
}

impl Lane {
    /// Jobs queue until the first try to connect has ended.
    pub fn start(route: Route) -> Self {
        let ((jobs, queue), (tried, first_error)) = (mpsc::channel(MOST_SEATS), oneshot::channel());
        let is_up = Arc::new(AtomicBool::new(true));
        let latency = route.deployment.metrics.histogram(&catalog::REDIS_DURATION, &[]);
        let driver = tokio::spawn(Driver { route, is_up: is_up.clone(), latency }.run(queue, tried));
        Self {
            jobs,
            room: Room::default(),
            is_up,
            first_error: Some(first_error),
            _driver: AbortOnDropHandle::new(driver),
        }
    }

    /// The error of the first try to connect, after which the lane goes on trying.
    pub fn first_try(&mut self) -> impl Future<Output = Option<Error>> + use<> {
        let error = self.first_error.take();
        async { error?.await.ok()? }
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Acquire)
    }

    pub fn send(&self, steps: Vec<Step>, deadline: Instant) -> Pending {
        let Some(_seat) = self.room.seat(&steps) else { return Pending::unsent() };
        let (reply, receiver) = oneshot::channel();
        let is_sent = self.enqueue(Job { steps, is_asked: false, redirects: 0, deadline, reply, _seat });
        Pending(is_sent.then_some((receiver, deadline)))
    }

    pub fn enqueue(&self, job: Job) -> bool {
        self.is_up() && self.jobs.try_send(job).is_ok()
    }
}

struct Driver {
    route: Route,
    is_up: Arc<AtomicBool>,
    latency: Histogram,
}

impl Driver {
    async fn run(mut self, mut queue: mpsc::Receiver<Job>, tried: oneshot::Sender<Option<Error>>) {
        let health = self.route.deployment.health.clone();
        let complaints =
            health.complaints("Redis is not answering: shared rules follow on_store_failure until it is back");
        let mut connected = self.route.connect().await;
        let mut outage = connected.is_err().then(|| health.outage());
        _ = tried.send(connected.as_ref().err().cloned());
        loop {
            let error = match connected {
                Ok(connection) => self.serve(&connection, &mut queue).await,
                Err(error) => error,
            };
            self.is_up.store(false, Ordering::Release);
            outage.get_or_insert_with(|| health.outage());
            while queue.try_recv().is_ok() {}
            complaints.add(&self.route.name(), &error);
            tokio::time::sleep(RECONNECT_INTERVAL).await;
            connected = self.route.connect().await;
            if connected.is_ok() {
                tracing::info!(server = self.route.name(), "Redis is back: shared rules count there again");
                self.is_up.store(true, Ordering::Release);
                outage = None;
            }
        }
    }

    /// Serves until the first fault.
    async fn serve(&self, connection: &Connection, queue: &mut mpsc::Receiver<Job>) -> Error {
        let roll_calls = async {
            let mut ticks = tokio::time::interval_at(Instant::now() + ROLL_CALL_INTERVAL, ROLL_CALL_INTERVAL);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut postings = self.route.deployment.roster.erasures.postings();
            loop {
                tokio::select! {
                    _ = ticks.tick() => {}
                    _ = postings.changed() => {}
                }
                if let Err(error) = self.route.answer_roll_call(connection).await {
                    return error;
                }
            }
        };
        let batches = async {
            let most = if self.route.shard.is_some() { SHARD_BATCHES_UNDER_WAY } else { BATCHES_UNDER_WAY };
            let mut under_way = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(ended) = under_way.next() => if let Err(error) = ended {
                        return error;
                    },
                    Some(first) = queue.recv(), if under_way.len() < most => {
                        under_way.push(self.run_batch(connection, take_batch(first, queue)));
                    }
                    else => return Error::new_canceled(),
                }
            }
        };
        // In a set each is polled only when it is woken, and not at every batch.
        let watches = [roll_calls.boxed(), connection.closed().boxed(), self.route.superseded().boxed()];
        let mut watches = FuturesUnordered::from_iter(watches);
        tokio::select! {
            biased;
            Some(error) = watches.next() => error,
            error = batches => error,
        }
    }

    async fn run_batch(&self, connection: &Connection, mut jobs: Vec<Job>) -> Result<(), Error> {
        let started = Instant::now();
        // Whoever sent these has been answered from memory.
        jobs.retain(|job| job.deadline > started);
        if jobs.is_empty() {
            return Ok(());
        }
        let Some(shard) = &self.route.shard else { return self.call(connection, &mut jobs, started).await };
        let calls = Shard::calls(jobs).map(|mut jobs| async move {
            self.call(connection, &mut jobs, started).await.or_else(|error| shard.redirect(jobs, error))
        });
        try_join_all(calls).await.map(drop)
    }

    /// One script call. The jobs stay where they are if Redis answers with an error.
    async fn call(&self, connection: &Connection, jobs: &mut Vec<Job>, started: Instant) -> Result<(), Error> {
        let settings = &self.route.deployment.settings;
        let mut batch = match &settings.clock {
            // Redis expires keys by its own clock, which may run ahead of this one.
            Some(clock) => Batch::new(Some(clock.now()), 10 * MINUTE),
            None => Batch::new(None, SECOND),
        };
        jobs.iter().for_each(|job| batch.push(&job.steps));
        let is_asked = jobs.first().is_some_and(|job| job.is_asked);
        let bytes = within(settings.timeout, connection.run_batch(&batch, is_asked)).await?;
        self.latency.record(started.elapsed());
        let malformed = || Error::new(ErrorKind::Parse, "the script's reply is malformed");
        let mut reply = Reply::new(&bytes).ok_or_else(malformed)?;
        for job in jobs.drain(..) {
            let outcomes = reply.next_transaction(job.steps.len()).ok_or_else(malformed)?;
            _ = job.reply.send((outcomes, reply.at));
        }
        Ok(())
    }
}

fn take_batch(first: Job, queue: &mut mpsc::Receiver<Job>) -> Vec<Job> {
    let mut steps = first.steps.len();
    let mut jobs = vec![first];
    while steps < BATCH_STEPS
        && let Ok(job) = queue.try_recv()
    {
        steps += job.steps.len();
        jobs.push(job);
    }
    jobs
}
