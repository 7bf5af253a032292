//! What the stores promise beyond the algorithms: expiry, all or nothing, and bounded memory.

use edgeward::clock::ManualClock;
use edgeward::limit::{
    Algorithm, AttemptOp, Caller, Forget, LeaseOp, Lockout, Op, Period, Quota, RateOp, Settlement, Verdict,
};
use edgeward::store::{Group, Key, Outcomes, Placement, RedisSettings, Step, Store, StoreSettings};
use edgeward::telemetry::Metrics;
use tokio::time::Instant;

use crate::support::redis::Redis;
use crate::support::{DAY, HOUR, MINUTE, Millis, PATIENCE};

/// 2027-01-01T00:00:00Z.
const START: Millis = 1_798_761_600_000;
const ALGORITHMS: [Algorithm; 3] =
    [Algorithm::FixedWindow, Algorithm::SlidingWindow { segments: 4 }, Algorithm::TokenBucket { burst: 2 }];
const LOCKOUT: Lockout = Lockout {
    after: 2,
    lock_for: MINUTE,
    max_lock: MINUTE,
    forget: Forget::AfterLast(HOUR),
    known_for: 0,
    unreported_fails: true,
};

/// Without a clock, Redis tells the time.
async fn open(redis: Option<&Redis>, clock: Option<&ManualClock>, max_keys: usize) -> Store {
    let clock = clock.map(ManualClock::clock);
    let mut settings = StoreSettings { max_keys, ..StoreSettings::default() };
    settings.redis = redis.map(|redis| {
        let mut settings = RedisSettings::new(redis.url());
        (settings.timeout, settings.clock) = (PATIENCE, clock.clone());
        settings
    });
    Store::open(settings, clock.unwrap_or_default(), &Metrics::default()).await.unwrap()
}

async fn run(store: &Store, steps: &[Step]) -> Outcomes {
    let executed = store.execute(steps, Instant::now() + PATIENCE).await;
    assert!(!executed.degraded, "Redis did not answer {:?}", steps[0]);
    executed.outcomes
}

fn step(key: u64, op: Op) -> Step {
    Step::new(Key(key, 0), op, Placement::default())
}

fn local(mut step: Step) -> Step {
    step.placement.local = true;
    step
}

/// A limit of 2 a day.
fn rate(key: u64, algorithm: Algorithm, op: RateOp) -> Step {
    step(key, Op::Rate(Quota { limit: 2, period: Period::Every(DAY), algorithm }, op))
}

fn take(key: u64, cost: u64) -> Step {
    rate(key, ALGORITHMS[2], RateOp::Take(cost))
}

fn attempt(key: u64, op: AttemptOp) -> Step {
    step(key, Op::Attempt(LOCKOUT, Caller { source: 1, spelling: 1 }, op))
}

fn reserve(key: u64) -> Step {
    attempt(key, AttemptOp::Reserve { id: 1, pending: MINUTE, challenge_after: None })
}

fn failure(key: u64) -> Step {
    attempt(key, AttemptOp::Settle { id: 2, how: Settlement::FailureAnywhere })
}

#[tokio::test]
async fn every_key_in_redis_is_short_and_expires_with_its_state() {
    let redis = Redis::start().await;
    let store = open(Some(&redis), None, 1_000).await;
    let mut steps: Vec<_> = (0..).zip(ALGORITHMS).map(|(key, kind)| rate(key, kind, RateOp::Take(1))).collect();
    steps.extend([step(3, Op::Lease(LeaseOp::Acquire { id: 1, max: 2, ttl: HOUR })), reserve(4)]);
    // The second round overwrites keys, which is where an expiry gets lost.
    for _ in 0..2 {
        for (step, outcome) in steps.iter().zip(run(&store, &steps).await) {
            assert!(outcome.applied, "{step:?}");
            let left: Millis = redis.command(&["PTTL", &step.key.redis_name()]).parse().expect("the key expires");
            assert!(left <= outcome.reset + MINUTE && outcome.reset <= left + MINUTE, "{left} ms for {outcome:?}");
        }
    }
    assert!(redis.command(&["KEYS", "*"]).lines().all(|name| name.starts_with("ew1:") && name.len() <= 40));
    assert!(!redis.lifetimes().contains(&-1));
}

#[tokio::test]
async fn a_lock_that_a_reload_lengthens_is_kept_that_long() {
    let redis = Redis::start().await;
    let store = open(Some(&redis), None, 1_000).await;
    run(&store, &[failure(1), failure(1)]).await;
    let Op::Attempt(_, caller, op) = reserve(1).op else { unreachable!() };
    let longer = step(1, Op::Attempt(Lockout { lock_for: DAY, max_lock: DAY, ..LOCKOUT }, caller, op));
    assert!(run(&store, &[longer]).await[0].wait > 23 * HOUR);
    assert!(redis.command(&["PTTL", &Key(1, 0).redis_name()]).parse::<Millis>().unwrap() > 23 * HOUR);
}

#[tokio::test]
async fn a_flushed_script_is_sent_again_and_counts_once() {
    let (redis, clock) = (Redis::start().await, ManualClock::at(START));
    let store = open(Some(&redis), Some(&clock), 1_000).await;
    for expected in [(Verdict::Pass, 0), (Verdict::Pass, 1), (Verdict::Wait, 2)] {
        assert_eq!(redis.command(&["SCRIPT", "FLUSH"]), "OK");
        let outcome = run(&store, &[take(1, 1)]).await[0];
        assert_eq!((outcome.verdict, outcome.used), expected);
    }
}

#[tokio::test]
async fn a_transaction_may_have_more_keys_than_lua_can_unpack() {
    let (redis, clock) = (Redis::start().await, ManualClock::at(START));
    let store = open(Some(&redis), Some(&clock), 1_000).await;
    let steps: Vec<_> = (0..8_500).map(|key| rate(key, ALGORITHMS[0], RateOp::Charge(key % 3))).collect();
    run(&store, &steps).await;
    assert!((0..).zip(run(&store, &steps).await).all(|(key, outcome)| outcome.used == key % 3));
}

#[tokio::test]
async fn local_and_shared_steps_stand_or_fall_together() {
    let (redis, clock) = (Redis::start().await, ManualClock::at(START));
    let store = open(Some(&redis), Some(&clock), 1_000).await;
    let places: [fn(Step) -> Step; 2] = [local, |step| step];
    for (first, (refusing, other)) in [(0, (places[0], places[1])), (100, (places[1], places[0]))] {
        let full = refusing(take(first, 2));
        assert!(run(&store, std::slice::from_ref(&full)).await[0].applied);
        let mut others: Vec<_> =
            (1..).zip(ALGORITHMS).map(|(i, kind)| rate(first + i, kind, RateOp::Take(2))).collect();
        others.extend([step(first + 4, Op::Lease(LeaseOp::Acquire { id: 1, max: 1, ttl: HOUR })), reserve(first + 5)]);
        let others: Vec<_> = others.into_iter().map(other).collect();

        // The second time the L1 refuses, where Redis did the first.
        for _ in 0..2 {
            let outcomes = run(&store, &[&others[..], std::slice::from_ref(&full)].concat()).await;
            assert_eq!(outcomes.last().unwrap().verdict, Verdict::Wait);
            assert!(outcomes.iter().all(|outcome| !outcome.applied), "{outcomes:?}");
        }
        let settled = other(attempt(first + 5, AttemptOp::Settle { id: 1, how: Settlement::Neutral }));
        assert_eq!(run(&store, &[settled]).await[0].verdict, Verdict::Unknown, "no attempt stays reserved");
        assert!(run(&store, &others).await.iter().all(|outcome| outcome.applied && outcome.used == 0));
    }
}

#[tokio::test]
async fn a_shadow_group_falls_with_a_refusal_elsewhere_and_causes_none() {
    let (redis, clock) = (Redis::start().await, ManualClock::at(START));
    let store = open(Some(&redis), Some(&clock), 1_000).await;
    let shadow = |step| Step { group: Group(1), ..step };
    run(&store, &[take(1, 2)]).await;

    let outcomes = run(&store, &[shadow(take(1, 1)), local(take(2, 1)), take(3, 1)]).await;
    assert_eq!(outcomes.iter().map(|outcome| outcome.applied).collect::<Vec<_>>(), [false, true, true]);

    run(&store, &[local(shadow(take(4, 2))), take(1, 2)]).await;
    assert!(run(&store, &[local(take(4, 2))]).await[0].applied);
}

#[tokio::test]
async fn a_refund_on_one_replica_reaches_the_l1_of_another_within_a_second() {
    let (redis, clock) = (Redis::start().await, ManualClock::at(START));
    let (one, another) = (open(Some(&redis), Some(&clock), 1_000).await, open(Some(&redis), Some(&clock), 1_000).await);
    run(&one, &[take(1, 2)]).await;
    assert_eq!(run(&another, &[take(1, 1)]).await[0].verdict, Verdict::Wait);
    run(&one, &[rate(1, ALGORITHMS[2], RateOp::Refund { cost: 1, at: None })]).await;
    clock.advance(1_000);
    assert!(run(&another, &[take(1, 1)]).await[0].applied);
}

#[tokio::test]
async fn a_flood_of_new_keys_frees_no_lock_and_no_refused_caller() {
    const MAX_KEYS: u64 = 400;
    const FLOOD: std::ops::Range<u64> = 1_000..11_000;
    let store = open(None, Some(&ManualClock::at(START)), MAX_KEYS as usize).await;
    let victims: Vec<_> = (0..20).flat_map(|i| [take(i, 2), reserve(100 + i)]).collect();
    for i in 0..20 {
        run(&store, &[take(i, 2), failure(100 + i), failure(100 + i)]).await;
        assert_eq!(run(&store, &[take(i, 2)]).await[0].verdict, Verdict::Wait);
    }
    // Each new counter weighs more than a victim's, and each new account is locked too.
    for key in FLOOD {
        run(&store, &[rate(key, ALGORITHMS[0], RateOp::Charge(50))]).await;
        for _ in 0..3 {
            run(&store, &[failure(key + FLOOD.end)]).await;
        }
    }
    for victim in victims {
        assert_eq!(run(&store, std::slice::from_ref(&victim)).await[0].verdict, Verdict::Wait, "{victim:?}");
    }
    assert!(run(&store, &[reserve(999)]).await[0].verdict.refuses(), "no guess passes uncounted");

    let mut kept = 0;
    for key in FLOOD {
        let unknown_report = AttemptOp::Settle { id: 9, how: Settlement::Neutral };
        let probes = [rate(key, ALGORITHMS[0], RateOp::NeedBalance), attempt(key + FLOOD.end, unknown_report)];
        kept += run(&store, &probes).await.iter().filter(|outcome| outcome.used > 0).count() as u64;
    }
    assert!((MAX_KEYS / 2..=MAX_KEYS).contains(&kept), "{kept} keys of the flood are kept");
}

#[tokio::test]
async fn a_key_takes_no_memory_once_its_last_lease_is_released() {
    let store = open(None, Some(&ManualClock::at(START)), 100).await;
    let acquire = |id| step(1, Op::Lease(LeaseOp::Acquire { id, max: 2, ttl: MINUTE }));
    let release = |id| step(1, Op::Lease(LeaseOp::Release { id }));
    for (next, open_before, keys_after) in
        [(acquire(1), 0, 1), (acquire(2), 1, 1), (release(1), 2, 1), (release(2), 1, 0), (acquire(3), 0, 1)]
    {
        assert_eq!((run(&store, &[next]).await[0].used, store.keys_in_memory()), (open_before, keys_after));
    }
}
