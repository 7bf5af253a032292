//! `queue`. Most cases poll the engine's calls by hand, which fixes the order in which they arrive.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use edgeward::clock::ManualClock;
use edgeward::engine::{Call, Deadline, Decision, Descriptor, Engine};
use edgeward::policy::{Policy, format_duration};
use edgeward::store::{Store, StoreSettings};
use edgeward::telemetry::Metrics;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select_all};

use crate::support::*;

/// The time between two permits at 100/s.
const PERMIT: Millis = 10;

type Waiter<'a> = LocalBoxFuture<'a, Decision>;

fn queued(rate: &str, length: u32) -> String {
    format!(
        "domain: edge
limits:
  - {{name: costly, key: path, rate: {rate}, algorithm: token_bucket, burst: 1, queue: {length}}}
"
    )
}

/// An engine whose one permit for `/` is taken, and whose clock stands still.
struct Drained {
    engine: Arc<Engine>,
    clock: ManualClock,
}

impl Drained {
    async fn under(policy: &str) -> Self {
        let (clock, metrics) = (ManualClock::at(service::START), Metrics::default());
        let store = Store::open(StoreSettings::default(), clock.clock(), &metrics).await.unwrap();
        let policy = Policy::from_text("policy.yaml", policy).unwrap();
        let drained = Self { engine: Engine::new(policy, store, None, clock.clock(), &metrics).unwrap(), clock };
        assert!(!drained.at_once("/").is_refused);
        drained
    }

    fn call(&self, path: &'static str, timeout: Duration) -> Waiter<'_> {
        let entries = vec![(&b"edgeward"[..], &b"request"[..]), (b"path", path.as_bytes())];
        Box::pin(async move {
            let descriptors = [Descriptor { entries, hits: 1, is_refund: false, limit: None }];
            let deadline = Deadline::after(Some(timeout));
            self.engine.rate_limit(&Call { domain: b"edge", descriptors: &descriptors, deadline }).await.unwrap()
        })
    }

    #[track_caller]
    fn at_once(&self, path: &'static str) -> Decision {
        self.call(path, PATIENCE).now_or_never().expect("the caller was made to wait")
    }

    #[track_caller]
    fn join(&self) -> Waiter<'_> {
        let mut waiter = self.call("/", PATIENCE);
        assert!(waiter.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending(), "the caller did not wait");
        waiter
    }
}

#[tokio::test]
async fn waiters_are_served_in_the_order_they_came() {
    let drained = Drained::under(&queued("100/s", 5)).await;
    let mut waiters: Vec<_> = (0..5).map(|_| drained.join()).collect();
    while !waiters.is_empty() {
        drained.clock.advance(PERMIT);
        // The latest are polled first, so that an unfair line would favour them.
        let (decision, index, _) = select_all(waiters.iter_mut().rev()).await;
        assert_eq!((decision.is_refused, index), (false, waiters.len() - 1));
        drop(waiters.remove(0));
    }
}

#[tokio::test]
async fn a_newcomer_does_not_take_the_permit_that_another_waits_for() {
    let drained = Drained::under(&queued("100/s", 2)).await;
    let first = drained.join();
    drained.clock.advance(PERMIT);
    let _newcomer = drained.join();
    assert!(!first.await.is_refused);
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_hinders_no_other_key() {
    let drained = Drained::under(&queued("100/s", 2)).await;
    let _waiters = [drained.join(), drained.join()];
    let refusal = drained.at_once("/");
    assert!(refusal.is_refused && refusal.headers.contains(&("retry-after".into(), "1".into())), "{refusal:?}");
    assert!(!drained.at_once("/other").is_refused);
}

#[tokio::test]
async fn a_caller_who_leaves_gives_up_the_place_and_takes_no_permit() {
    let drained = Drained::under(&queued("100/s", 2)).await;
    let (first, second) = (drained.join(), drained.join());
    drop(first);
    let third = drained.join();
    drained.clock.advance(PERMIT);
    assert!(!second.await.is_refused);

    drop(third);
    drained.clock.advance(PERMIT);
    assert!(!drained.at_once("/").is_refused);
}

#[tokio::test]
async fn nobody_waits_for_a_permit_that_would_come_too_late() {
    let drained = Drained::under(&queued("1/10s", 2)).await;
    // Only 80% of a call's time may go on waiting.
    assert!(drained.call("/", Duration::from_millis(12_400)).now_or_never().unwrap().is_refused);
    assert!(drained.call("/", Duration::from_secs(60)).now_or_never().is_none());
}

#[tokio::test]
async fn a_wait_ends_in_a_refusal_if_no_permit_comes() {
    let drained = Drained::under(&queued("100/s", 2)).await;
    let _first = drained.join();
    assert!(drained.call("/", Duration::from_millis(50)).await.is_refused);
}

#[tokio::test]
async fn a_caller_whom_another_limit_refuses_does_not_wait() {
    let drained = Drained::under(&(queued("100/s", 2) + "  - {name: cap, key: all, rate: 1/hour}")).await;
    assert!(drained.at_once("/").is_refused);
}

#[tokio::test]
async fn through_envoy_two_wait_one_is_refused_and_a_leaver_takes_no_permit() {
    let (site, request) = (Site::start(StoreKind::Redis, &queued("100/s", 2)).await, Request::get("/"));
    assert_eq!(site.send(&request).await.status, 200);
    let send = || site.send(&request).boxed_local();
    let (refusal, _, mut waiting) = select_all([send(), send(), send()]).await;
    assert_eq!((refusal.status, refusal.retry_after()), (429, Some(1)));

    drop(waiting.pop());
    // This call follows the cancellation on Envoy's connection to edgeward.
    assert_eq!(site.send(&Request::get("/other")).await.status, 200);
    site.service.clock.advance(PERMIT);
    assert_eq!(waiting.remove(0).await.status, 200);
    site.service.clock.advance(PERMIT);
    assert_eq!(site.send(&request).await.status, 200);
    assert_eq!(site.service.metric("edgeward_decisions_total", &[("result", "admitted")]).await, 4);
}

#[test]
fn the_shipped_envoy_allows_the_time_that_the_built_in_queue_needs() {
    let filter = include_str!("../../envoy/envoy.yaml").split_once("ratelimit.v3.RateLimit\n").unwrap().1;
    let timeout = filter.lines().find_map(|line| line.trim().strip_prefix("timeout: ")).unwrap();
    let seconds: f64 = timeout.strip_suffix('s').unwrap().parse().unwrap();
    let noted = format!("`costly` needs a `timeout` of {}", format_duration((seconds * 1000.0) as Millis));
    let remarks = Policy::from_text("built-in", BUILT_IN).unwrap().remarks;
    assert!(remarks.iter().any(|remark| remark.message.contains(&noted)), "{remarks:?}");
}
