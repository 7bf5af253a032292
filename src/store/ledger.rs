//! Login counts that Redis may lack, and their way back to it.
//!
//! A count is owed to Redis if it changed during an outage, or if Redis has lost its data since
//! the count was seen. At any other time Redis is right, so a success or an unlock on another
//! replica stands. Writing back only ever raises a count, so it may happen twice.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::redis::{Pending, RedisStore};
use super::{Key, Placement, Step};
use crate::clock::{Clock, Millis};
use crate::limit::{AttemptOp, Caller, Lockout, Op, Outcome, Tag, Verdict};

/// Seven eighths of a power of two, which is what a table of that size holds.
const CAPACITY: usize = 57_344;
const INTERVAL: Duration = Duration::from_millis(250);
/// Counts written back at a time, so that decisions do not queue behind them.
const CHUNK: usize = 64;
const WRITE_TIME: Duration = Duration::from_secs(2);

/// A key, and the known source whose count this is: 0 for that of the strangers.
type Name = (Key, Tag);

struct Count {
    lockout: Lockout,
    spelling: Tag,
    failures: u32,
    locked_until: Millis,
    expires: Millis,
    /// The losses that Redis had had when it last held this count; nothing if it never has.
    held: Option<u32>,
}

#[derive(Default)]
struct Book {
    counts: HashMap<Name, Count, foldhash::fast::RandomState>,
    /// The losses at the last round, unless something has become owed since.
    settled: Option<u32>,
}

pub struct Ledger {
    book: Mutex<Book>,
    redis: Arc<RedisStore>,
    clock: Clock,
}

/// Counts on their way to Redis.
#[must_use]
pub struct Repayment(Vec<(Name, Pending)>);

impl Ledger {
    pub fn start(redis: Arc<RedisStore>, clock: Clock) -> Arc<Self> {
        let ledger = Arc::new(Self { book: Mutex::default(), redis, clock });
        tokio::spawn(Self::keep_repaying(Arc::downgrade(&ledger)));
        ledger
    }

    /// `held` is as [`Count::held`]: nothing if the outcome came from memory.
    pub fn note(&self, step: &Step, told: &Outcome, held: Option<u32>) {
        let Op::Attempt(lockout, caller, op) = step.op else { return };
        // Memory may merely be repeating what Redis said before, and that may be out of date.
        let is_news = held.is_some() || (told.applied && !matches!(op, AttemptOp::Reserve { .. }));
        if !is_news || matches!(told.verdict, Verdict::Skipped | Verdict::Unavailable) {
            return;
        }
        let (name, now) = ((step.key, if told.known { caller.source } else { 0 }), self.clock.now());
        let mut book = self.book.lock();
        let earlier = book.counts.remove(&name).filter(|earlier| earlier.failures > 0 && earlier.expires > now);
        if told.used == 0 && !told.known {
            return;
        }
        // Failures under several spellings are cleared by the success of none.
        let spelling = match earlier {
            Some(earlier) if u64::from(earlier.failures) >= told.used => earlier.spelling,
            Some(earlier) if earlier.spelling != caller.spelling => 0,
            _ => caller.spelling,
        };
        let lifetime = if told.used == 0 { told.reset } else { told.reset.min(lockout.memory().max(told.wait)) };
        let (locked_until, expires) = (now + told.wait, now + lifetime);
        book.make_room(now);
        book.counts.insert(name, Count { lockout, spelling, failures: told.used as u32, locked_until, expires, held });
        if held != book.settled {
            book.settled = None;
        }
    }

    /// Forgets the key's failures. Its known sources are still worth writing back.
    pub fn erase(&self, key: Key) {
        self.book.lock().counts.retain(|&(of, source), count| {
            if of == key {
                (count.failures, count.locked_until) = (0, 0);
            }
            of != key || source != 0
        });
    }

    /// Sends what is owed on these steps' keys, so that it gets to Redis ahead of them.
    pub fn repay_for(&self, steps: &[Step], deadline: Instant) -> Repayment {
        let names = steps.iter().filter_map(|step| match step.op {
            Op::Attempt(_, caller, _) if !step.placement.local => Some([(step.key, caller.source), (step.key, 0)]),
            _ => None,
        });
        self.repay(names.flatten(), deadline)
    }

    /// What did not arrive is owed again.
    pub async fn confirm(&self, repayment: Repayment) {
        for (name, pending) in repayment.0 {
            if pending.received().await.is_none() {
                let mut book = self.book.lock();
                book.counts.entry(name).and_modify(|count| count.held = None);
                book.settled = None;
            }
        }
    }

    fn repay(&self, names: impl Iterator<Item = Name>, deadline: Instant) -> Repayment {
        let send = |name: Name| {
            // Sent under the lock, so that whoever finds the count paid is behind it in the queue.
            let mut book = self.book.lock();
            let (held, now) = (Some(self.redis.losses()), self.clock.now());
            let count = book.counts.get_mut(&name).filter(|count| count.held != held && count.expires > now)?;
            let step = count.restoring(name, now);
            if !self.redis.is_up_for(&step) {
                book.settled = None;
                return None;
            }
            count.held = held;
            Some((name, self.redis.send(vec![step], deadline)))
        };
        Repayment(names.filter_map(send).collect())
    }

    async fn keep_repaying(ledger: Weak<Self>) {
        while let Some(ledger) = ledger.upgrade() {
            for names in ledger.owed().chunks(CHUNK) {
                ledger.confirm(ledger.repay(names.iter().copied(), Instant::now() + WRITE_TIME)).await;
                tokio::task::yield_now().await;
            }
            drop(ledger);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    fn owed(&self) -> Vec<Name> {
        let (mut book, held) = (self.book.lock(), Some(self.redis.losses()));
        if std::mem::replace(&mut book.settled, held) == held {
            return Vec::new();
        }
        book.counts.iter().filter(|(_, count)| count.held != held).map(|(name, _)| *name).collect()
    }
}

impl Count {
    fn restoring(&self, (key, source): Name, now: Millis) -> Step {
        let op = AttemptOp::Restore { failures: self.failures, locked_for: self.locked_until.saturating_sub(now) };
        Step::new(key, Op::Attempt(self.lockout, Caller { source, spelling: self.spelling }, op), Placement::default())
    }
}

impl Book {
    /// When full, gives up the quarter that matters least. A flood makes single failures at will.
    fn make_room(&mut self, now: Millis) {
        if self.counts.len() < CAPACITY {
            return;
        }
        let weight = |name: &Name, count: &Count| {
            let is_known = name.1 != 0;
            (count.expires > now, count.locked_until > now, count.failures.saturating_add(is_known.into()), is_known)
        };
        let mut weights: Vec<_> = self.counts.iter().map(|(name, count)| (weight(name, count), *name)).collect();
        let (lightest, ..) = weights.select_nth_unstable_by_key(CAPACITY / 4, |(weight, _)| *weight);
        lightest.iter().for_each(|(_, name)| _ = self.counts.remove(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::Forget;

    #[test]
    fn a_flood_of_single_failures_displaces_no_lock() {
        let forget = Forget::AfterLast(9);
        let lockout = Lockout { after: 5, lock_for: 9, max_lock: 9, forget, known_for: 0, unreported_fails: true };
        let count =
            |failures, locked_until| Count { lockout, spelling: 1, failures, locked_until, expires: 9, held: None };
        let mut book = Book::default();
        book.counts.insert((Key(0, 0), 0), count(5, 9));
        for n in 0..2 * CAPACITY as u64 {
            book.make_room(1);
            book.counts.insert((Key(1, n), 0), count(1, 0));
        }
        assert!(book.counts.len() <= CAPACITY && book.counts.contains_key(&(Key(0, 0), 0)));
    }
}
