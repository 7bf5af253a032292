use super::*;
use crate::clock::{DAY, HOUR, MINUTE, SECOND};

/// 2027-01-01T00:00:00Z.
const START: Millis = 1_798_761_600_000;

fn run(state: &mut State, op: Op, at: Millis) -> Outcome {
    let mut outcome = op.check(state, START + at);
    if outcome.verdict == Verdict::Pass {
        op.apply(state, START + at, &mut outcome);
    }
    outcome
}

fn quota(limit: u32, period: Millis, algorithm: Algorithm) -> Quota {
    Quota { limit, period: Period::Every(period), algorithm }
}

/// Rows of (time, cost, wait); a wait of 0 is a pass.
fn timeline(quota: Quota, rows: &[(Millis, u64, Millis)]) {
    let mut state = State::Empty;
    for &(at, cost, wait) in rows {
        let outcome = run(&mut state, Op::Rate(quota, RateOp::Take(cost)), at);
        assert_eq!((outcome.verdict == Verdict::Pass, outcome.wait), (wait == 0, wait), "at {at} ms, cost {cost}");
    }
}

#[test]
fn a_fixed_window_follows_the_clock() {
    let rows = [(59_000, 2, 0), (59_500, 1, 500), (60_000, 2, 0), (60_000, 1, 60_000)];
    timeline(quota(2, MINUTE, Algorithm::FixedWindow), &rows);
}

#[test]
fn a_sliding_window_frees_one_segment_at_a_time() {
    let rows = [(0, 1, 0), (20_000, 2, 0), (59_999, 1, 1), (59_999, 2, 15_001), (60_000, 1, 0), (75_000, 2, 0)];
    timeline(quota(3, MINUTE, Algorithm::SlidingWindow { segments: 4 }), &rows);
}

#[test]
fn a_bucket_refills_without_rounding() {
    let rows = [(0, 3, 0), (333, 1, 1), (334, 1, 0), (666, 1, 1), (667, 1, 0), (1_000, 1, 0), (1_000, 1, 334)];
    timeline(quota(3, SECOND, Algorithm::TokenBucket { burst: 3 }), &rows);
}

#[test]
fn a_clock_that_steps_back_frees_nothing() {
    timeline(quota(1, MINUTE, Algorithm::FixedWindow), &[(60_000, 1, 0), (59_000, 1, 61_000)]);
    timeline(quota(1, MINUTE, Algorithm::SlidingWindow { segments: 2 }), &[(60_000, 1, 0), (59_000, 1, 61_000)]);
    timeline(quota(1, MINUTE, Algorithm::TokenBucket { burst: 1 }), &[(60_000, 1, 0), (59_000, 1, 61_000)]);
}

#[test]
fn months_follow_the_calendar() {
    let lengths = |year: u64| -> Vec<u64> {
        let months = (year - 1970) * 12..(year - 1969) * 12;
        months.map(|month| (Period::Month.start_of(month + 1) - Period::Month.start_of(month)) / DAY).collect()
    };
    assert_eq!(lengths(2027), [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]);
    assert_eq!([lengths(2000)[1], lengths(2028)[1], lengths(2100)[1]], [29, 29, 28]);
    assert_eq!(Period::Month.start_of(Period::Month.window_at(START + 31 * DAY - 1)), START);
    assert_eq!(Period::Month.start_of(Period::Month.window_at(START + 31 * DAY)), START + 31 * DAY);
}

#[test]
fn a_refund_does_not_reach_into_the_next_window() {
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingWindow { segments: 4 }] {
        let (mut state, take) = (State::Empty, Op::Rate(quota(1, MINUTE, algorithm), RateOp::Take(1)));
        run(&mut state, take, 0);
        run(&mut state, take, MINUTE);
        run(&mut state, take.undo(START).unwrap(), MINUTE);
        assert_eq!(run(&mut state, take, MINUTE).verdict, Verdict::Wait);
        run(&mut state, take.undo(START + MINUTE).unwrap(), MINUTE);
        assert_eq!(run(&mut state, take, MINUTE).verdict, Verdict::Pass);
    }
}

const LOCKOUT: Lockout = Lockout {
    after: 5,
    lock_for: SECOND,
    max_lock: 300 * SECOND,
    forget: Forget::AfterLast(30 * MINUTE),
    known_for: 0,
    unreported_fails: true,
};
const CALLER: Caller = Caller { source: 7, spelling: 9 };

fn reserve(id: Tag) -> Op {
    Op::Attempt(LOCKOUT, CALLER, AttemptOp::Reserve { id, pending: 30 * SECOND, challenge_after: None })
}

fn settle(id: Tag, how: Settlement) -> Op {
    Op::Attempt(LOCKOUT, CALLER, AttemptOp::Settle { id, how })
}

#[test]
fn the_backoff_doubles_up_to_the_cap_and_never_overflows() {
    let (mut state, mut now, mut locks) = (State::Empty, 0, vec![0]);
    for id in 1..=70 {
        assert_eq!(run(&mut state, reserve(id), now).verdict, Verdict::Pass);
        let outcome = run(&mut state, settle(id, Settlement::Failure), now);
        assert_eq!(outcome.reset, 30 * MINUTE, "kept in full from each failure");
        locks.push(outcome.wait / SECOND);
        now += outcome.wait;
    }
    let expected = [(1, 0), (4, 0), (5, 1), (6, 2), (7, 4), (8, 8), (13, 256), (14, 300), (21, 300), (36, 300)];
    for (failure, seconds) in expected.into_iter().chain([(37, 300), (41, 300), (69, 300)]) {
        assert_eq!(locks[failure], seconds, "failure {failure}");
    }
}

#[test]
fn an_unreported_attempt_fails_until_a_late_report_says_otherwise() {
    let mut state = State::Empty;
    (1..=5).for_each(|id| _ = run(&mut state, reserve(id), 0));
    assert_eq!(run(&mut state, reserve(6), 29_999).verdict, Verdict::Busy);
    assert_eq!(run(&mut state, reserve(6), 30_000).wait, SECOND);
    assert_eq!(run(&mut state, settle(5, Settlement::Neutral), 30_001).used, 4);
    assert_eq!(run(&mut state, settle(4, Settlement::Success), 30_001).used, 0);
}

#[test]
fn a_repeated_report_changes_nothing() {
    let mut state = State::Empty;
    for (id, how) in [(1, Settlement::Success), (2, Settlement::Failure)] {
        run(&mut state, reserve(id), 0);
        run(&mut state, settle(id, how), 0);
    }
    for (id, how) in [(1, Settlement::Success), (2, Settlement::Failure), (2, Settlement::Neutral)] {
        let outcome = run(&mut state, settle(id, how), 1);
        assert_eq!((outcome.verdict, outcome.used), (Verdict::Unknown, 1));
    }
}

#[test]
fn a_lock_outlasts_a_shorter_memory() {
    let lockout = Lockout { after: 1, lock_for: HOUR, max_lock: HOUR, ..LOCKOUT };
    let mut state = State::Empty;
    let failure = AttemptOp::Settle { id: 1, how: Settlement::FailureAnywhere };
    assert_eq!(run(&mut state, Op::Attempt(lockout, CALLER, failure), 0).reset, HOUR);
    let reserve = Op::Attempt(lockout, CALLER, AttemptOp::Reserve { id: 2, pending: SECOND, challenge_after: None });
    assert_eq!(run(&mut state, reserve, HOUR - 1).wait, 1);
    assert_eq!(run(&mut state, reserve, HOUR).used, 0);
}

#[test]
fn leases_lapse_unless_renewed_and_release_once() {
    let acquire = |id| Op::Lease(LeaseOp::Acquire { id, max: 2, ttl: 30 });
    let mut state = State::Empty;
    let rows = [
        (0, acquire(1), Verdict::Pass),
        (0, acquire(2), Verdict::Pass),
        (20, Op::Lease(LeaseOp::Renew { id: 1, ttl: 30 }), Verdict::Pass),
        (29, acquire(3), Verdict::Wait),
        (30, Op::Lease(LeaseOp::Renew { id: 2, ttl: 30 }), Verdict::Unknown),
        (30, acquire(3), Verdict::Pass),
        (31, Op::Lease(LeaseOp::Release { id: 3 }), Verdict::Pass),
        (31, Op::Lease(LeaseOp::Release { id: 3 }), Verdict::Unknown),
        (31, acquire(4), Verdict::Pass),
        (31, acquire(5), Verdict::Wait),
    ];
    for (at, op, verdict) in rows {
        assert_eq!(run(&mut state, op, at).verdict, verdict, "{op:?} at {at}");
    }
}
