//! The way to one Redis server: a queue, batches, and a breaker.
//!
//! Transactions that arrive while earlier ones are under way go together in the next script call,
//! so an idle service adds no delay and a busy one few calls. Any fault opens the breaker: callers
//! are then turned away at once, until a new connection has proved that it can write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fred::error::{Error, ErrorKind};
use fred::prelude::Config;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use metrics::{Counter, Gauge, Histogram};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::RedisSettings;
use super::connection::{Connection, within};
use super::roster::Roster;
use super::wire::{Batch, Reply};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::store::{Outcomes, Step};
use crate::telemetry::{Metrics, Throttle, catalog};

const QUEUE_LENGTH: usize = 16_384;
/// Bounds how long one script call keeps Redis to itself.
const BATCH_STEPS: usize = 512;
/// A second batch hides the round trip. More would only make each smaller.
const BATCHES_UNDER_WAY: usize = 2;
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

struct Job {
    steps: Vec<Step>,
    deadline: Instant,
    reply: oneshot::Sender<(Outcomes, Millis)>,
}

/// A transaction on its way. Dropping this does not call it back.
pub struct Pending(Option<(oneshot::Receiver<(Outcomes, Millis)>, Instant)>);

impl Pending {
    /// The outcomes and Redis's time, or nothing if no answer came by the deadline.
    pub async fn received(self) -> Option<(Outcomes, Millis)> {
        let (reply, deadline) = self.0?;
        tokio::time::timeout_at(deadline, reply).await.ok()?.ok()
    }
}

pub struct Lane {
    jobs: mpsc::Sender<Job>,
    is_up: Arc<AtomicBool>,
    _driver: AbortOnDropHandle<()>,
}

impl Lane {
    /// Also returns the error of the first try to connect, after which the lane goes on trying.
    pub async fn open(
        config: Config,
        settings: RedisSettings,
        roster: Arc<Roster>,
        metrics: &Metrics,
    ) -> (Self, Option<Error>) {
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let driver = Driver {
            config,
            settings,
            roster,
            is_up: Arc::default(),
            degraded: metrics.gauge(&catalog::DEGRADED, &[]),
            errors: metrics.counter(&catalog::REDIS_ERRORS, &[]),
            latency: metrics.histogram(&catalog::REDIS_DURATION, &[]),
            warning: Throttle::once_per(Duration::from_millis(MINUTE)),
        };
        let first_try = driver.connect().await;
        let error = first_try.as_ref().err().cloned();
        driver.set_up(error.is_none());
        let is_up = driver.is_up.clone();
        (Self { jobs, is_up, _driver: AbortOnDropHandle::new(tokio::spawn(driver.run(first_try, queue))) }, error)
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    pub fn send(&self, steps: Vec<Step>, deadline: Instant) -> Pending {
        let (reply, receiver) = oneshot::channel();
        let is_sent = self.is_up() && self.jobs.try_send(Job { steps, deadline, reply }).is_ok();
        Pending(is_sent.then_some((receiver, deadline)))
    }
}

struct Driver {
    config: Config,
    settings: RedisSettings,
    roster: Arc<Roster>,
    is_up: Arc<AtomicBool>,
    degraded: Gauge,
    errors: Counter,
    latency: Histogram,
    warning: Throttle,
}

impl Driver {
    async fn run(self, mut connected: Result<Connection, Error>, mut queue: mpsc::Receiver<Job>) {
        loop {
            let error = match connected {
                Ok(connection) => self.serve(&connection, &mut queue).await,
                Err(error) => error,
            };
            self.set_up(false);
            self.errors.increment(1);
            while queue.try_recv().is_ok() {}
            if self.warning.is_due() {
                tracing::warn!(%error, "Redis is not answering: shared rules follow on_store_failure until it is back");
            }
            tokio::time::sleep(RECONNECT_INTERVAL).await;
            connected = self.connect().await;
            if connected.is_ok() {
                tracing::info!("Redis is back: shared rules count there again");
                self.set_up(true);
            }
        }
    }

    fn set_up(&self, is_up: bool) {
        self.is_up.store(is_up, Ordering::Relaxed);
        self.degraded.set(f64::from(u8::from(!is_up)));
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let connection = Connection::open(&self.config).await?;
        self.answer_roll_call(&connection).await?;
        Ok(connection)
    }

    async fn answer_roll_call(&self, connection: &Connection) -> Result<(), Error> {
        within(self.settings.timeout, self.roster.report(connection)).await
    }

    /// Serves until the first fault.
    async fn serve(&self, connection: &Connection, queue: &mut mpsc::Receiver<Job>) -> Error {
        let roll_calls = async {
            let mut ticks = tokio::time::interval_at(Instant::now() + ROLL_CALL_INTERVAL, ROLL_CALL_INTERVAL);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                if let Err(error) = self.answer_roll_call(connection).await {
                    return error;
                }
            }
        };
        let batches = async {
            let mut under_way = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(ended) = under_way.next() => if let Err(error) = ended {
                        return error;
                    },
                    Some(first) = queue.recv(), if under_way.len() < BATCHES_UNDER_WAY => {
                        under_way.push(self.run_batch(connection, take_batch(first, queue)));
                    }
                    else => return Error::new_canceled(),
                }
            }
        };
        tokio::select! {
            error = roll_calls => error,
            error = batches => error,
            error = connection.closed() => error,
        }
    }

    async fn run_batch(&self, connection: &Connection, mut jobs: Vec<Job>) -> Result<(), Error> {
        let started = Instant::now();
        // Whoever sent these has been answered from memory.
        jobs.retain(|job| job.deadline > started);
        if jobs.is_empty() {
            return Ok(());
        }
        let mut batch = match &self.settings.clock {
            // Redis expires keys by its own clock, which may run ahead of this one.
            Some(clock) => Batch::new(Some(clock.now()), 10 * MINUTE),
            None => Batch::new(None, SECOND),
        };
        jobs.iter().for_each(|job| batch.push(&job.steps));
        let bytes = within(self.settings.timeout, connection.run_batch(&batch)).await?;
        self.latency.record(started.elapsed());
        let malformed = || Error::new(ErrorKind::Parse, "the script's reply is malformed");
        let mut reply = Reply::new(&bytes).ok_or_else(malformed)?;
        for job in jobs {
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
