//! A batch as the Lua script reads it, and the script's reply. Both are MessagePack arrays of integers.

use std::sync::LazyLock;

use bytes::Bytes;
use indexmap::IndexSet;

use crate::clock::Millis;
use crate::limit::{Algorithm, AttemptOp, Forget, LeaseOp, Op, Outcome, RateOp, Settlement, Verdict};
use crate::store::{Group, Key, Outcomes, Step};

/// Lua makes a script's functions anew at each call. Wrapped in one, they are made only for a batch that uses them.
macro_rules! algorithm {
    ($name:literal) => {
        concat!(
            "local function ",
            $name,
            "()\n",
            include_str!(concat!("lua/", $name, ".lua")),
            "return ",
            $name,
            " end\n"
        )
    };
}

pub const SCRIPT: &str = concat!(
    include_str!("lua/common.lua"),
    algorithm!("rate"),
    algorithm!("lease"),
    algorithm!("lockout"),
    algorithm!("tally"),
    include_str!("lua/batch.lua"),
);
pub static SCRIPT_HASH: LazyLock<String> = LazyLock::new(|| fred::util::sha1_hash(SCRIPT));

type Distinct<T> = IndexSet<T, foldhash::fast::RandomState>;

/// Keys and operations are sent once, however many steps name them.
pub struct Batch {
    keys: Distinct<Key>,
    names: Vec<Bytes>,
    ops: Distinct<(Op, Group, bool)>,
    work: Vec<u64>,
}

impl Batch {
    /// Without `now`, Redis supplies the time. Keys outlive their state by `grace`.
    pub fn new(now: Option<Millis>, grace: Millis) -> Self {
        Self {
            keys: Distinct::default(),
            names: Vec::new(),
            ops: Distinct::default(),
            work: vec![now.unwrap_or(0), grace],
        }
    }

    pub fn push(&mut self, transaction: &[Step]) {
        self.work.push(transaction.len() as u64);
        for step in transaction {
            let (key, is_new) = self.keys.insert_full(step.key);
            if is_new {
                self.names.push(redis_name(step));
            }
            let (op, _) = self.ops.insert_full((step.op, step.group, step.strangers_only));
            self.work.extend([key as u64 + 1, op as u64 + 1]);
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = Bytes> {
        self.names.iter().cloned()
    }

    pub fn arguments(&self) -> [Vec<u8>; 2] {
        let (mut work, mut ops) = (Vec::new(), Vec::new());
        write_array(&mut work, &self.work);
        write_length(&mut ops, self.ops.len());
        for (op, group, strangers_only) in &self.ops {
            let (algorithm, parameters) = parameters_of(op);
            let common = [algorithm, group.0.into(), (*strangers_only).into(), op.asks().into(), op.writes().into()];
            write_array(&mut ops, &[&common[..], &parameters].concat());
        }
        [work, ops]
    }
}

pub fn redis_name(step: &Step) -> Bytes {
    step.foreign.as_ref().map_or_else(|| step.key.redis_name().into(), |foreign| foreign.name.clone())
}

// Writing to a vector cannot fail.
fn write_length(out: &mut Vec<u8>, length: usize) {
    _ = rmp::encode::write_array_len(out, length as u32);
}

fn write_array(out: &mut Vec<u8>, numbers: &[u64]) {
    write_length(out, numbers.len());
    numbers.iter().for_each(|&number| _ = rmp::encode::write_uint(out, number));
}

/// The algorithm's place in batch.lua, and the arguments of its `prepare`.
fn parameters_of(op: &Op) -> (u64, Vec<u64>) {
    match *op {
        Op::Rate(quota, op) => {
            let (action, cost, at) = match op {
                RateOp::Take(cost) => (1, cost, 0),
                RateOp::NeedBalance => (2, 0, 0),
                RateOp::Charge(cost) => (3, cost, 0),
                RateOp::Refund { cost, at } => (4, cost, at.unwrap_or(0)),
            };
            let (algorithm, segments) = match quota.algorithm {
                Algorithm::FixedWindow => (1, 0),
                Algorithm::SlidingWindow { segments } => (2, segments.into()),
                Algorithm::TokenBucket { .. } => (3, 0),
            };
            let period = quota.period.code();
            (1, vec![action, cost, at, algorithm, quota.limit.into(), period, segments, quota.capacity()])
        }
        Op::Lease(LeaseOp::Acquire { id, max, ttl }) => (2, vec![1, id, max.into(), ttl]),
        Op::Lease(LeaseOp::Renew { id, ttl }) => (2, vec![2, id, 0, ttl]),
        Op::Lease(LeaseOp::Release { id }) => (2, vec![3, id, 0, 0]),
        Op::Lease(LeaseOp::Clear) => (2, vec![4, 0, 0, 0]),
        Op::Tally(op) => (4, vec![op.action as u64 + 1, op.cost, op.limit.into(), op.ends_in, op.ttl]),
        Op::Attempt(lockout, caller, op) => {
            let mut parameters = match op {
                AttemptOp::Reserve { id, pending, challenge_after } => {
                    vec![1, id, 0, pending, challenge_after.map_or(0, |after| u64::from(after) + 1)]
                }
                AttemptOp::Settle { id, how: Settlement::Success } => vec![2, id, 0, 0, 0],
                AttemptOp::Settle { id, how: Settlement::SuccessAnywhere } => vec![2, id, 1, 0, 0],
                AttemptOp::Settle { id, how: Settlement::Neutral } => vec![3, id, 0, 0, 0],
                AttemptOp::Settle { id, how: Settlement::Failure } => vec![4, id, 0, 0, 0],
                AttemptOp::Settle { id, how: Settlement::FailureAnywhere } => vec![4, id, 1, 0, 0],
                AttemptOp::Restore { failures, locked_for } => vec![9, failures.into(), 1, locked_for, 0],
                AttemptOp::Unlock => vec![5, 0, 0, 0, 0],
                AttemptOp::Inspect => vec![10, 0, 1, 0, 0],
                AttemptOp::Clear => vec![11, 0, 1, 0, 0],
            };
            parameters.extend([caller.source, caller.spelling, lockout.after.into(), lockout.lock_for]);
            parameters.extend([lockout.max_lock, matches!(lockout.forget, Forget::Each(_)).into(), lockout.memory()]);
            parameters.extend([lockout.known_for, lockout.unreported_fails.into()]);
            (3, parameters)
        }
    }
}

/// The script's reply: the time, then four numbers for each step.
pub struct Reply<'a> {
    pub at: Millis,
    rest: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn new(mut bytes: &'a [u8]) -> Option<Self> {
        rmp::decode::read_array_len(&mut bytes).ok()?;
        Some(Self { at: rmp::decode::read_int(&mut bytes).ok()?, rest: bytes })
    }

    pub fn next_transaction(&mut self, steps: usize) -> Option<Outcomes> {
        (0..steps).map(|_| self.next_outcome()).collect()
    }

    fn next_outcome(&mut self) -> Option<Outcome> {
        use Verdict::{Busy, Challenge, Never, Pass, Skipped, Unknown, Wait};
        let mut next = || rmp::decode::read_int::<u64, _>(&mut self.rest).ok();
        let code = next()?;
        let verdict = *[Pass, Wait, Never, Busy, Challenge, Unknown, Skipped].get(code as usize & 7)?;
        Some(Outcome {
            verdict,
            applied: code & 8 != 0,
            known: code & 16 != 0,
            used: next()?,
            reset: next()?,
            wait: next()?,
        })
    }
}
