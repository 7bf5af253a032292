//! The memory store: sharded, bounded, and exact within one process.

mod shard;
mod table;

use std::hash::BuildHasher;

use metrics::{Counter, Gauge};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use self::shard::{Entry, Room, Shard};
use super::transaction::Refusals;
use super::{Key, Outcomes, Step};
use crate::clock::{Clock, Millis};
use crate::limit::{Op, Outcome, State, Verdict};
use crate::telemetry::{Metrics, catalog};

const MAX_SHARDS: usize = 64;
const MIN_SHARD_KEYS: usize = 1_024;
/// A sweep visits this fraction of each shard, so that it holds no lock for long.
const SWEEPS_PER_ROUND: usize = 16;
/// Entries copied under one lock, for the same reason.
const COPIED_AT_ONCE: usize = 256;

pub struct MemoryStore {
    /// The first half holds rate counters and the second logins and leases, so that a flood of the
    /// one kind takes no room from the other.
    shards: Box<[Mutex<Shard>]>,
    /// Seeded at random, so that a caller cannot aim keys at one shard.
    hasher: foldhash::quality::RandomState,
    clock: Clock,
    keys: Gauge,
    evictions: Counter,
    overflows: Counter,
    /// Told of each erasure that changed something.
    pub(super) erased: Notify,
}

impl MemoryStore {
    pub fn new(max_keys: usize, clock: Clock, metrics: &Metrics) -> Self {
        let per_kind = (max_keys / MIN_SHARD_KEYS).clamp(1, MAX_SHARDS);
        let shards = |keys: usize| (0..per_kind).map(move |_| Mutex::new(Shard::new(keys / per_kind)));
        Self {
            shards: shards(max_keys - max_keys / 4).chain(shards(max_keys / 4)).collect(),
            hasher: foldhash::quality::RandomState::default(),
            clock,
            keys: metrics.gauge(&catalog::MEMORY_KEYS, &[]),
            evictions: metrics.counter(&catalog::MEMORY_EVICTIONS, &[]),
            erased: Notify::new(),
            overflows: metrics.counter(&catalog::MEMORY_OVERFLOWS, &[]),
        }
    }

    /// Runs one transaction, and tells the time at which it ran.
    pub fn execute(&self, steps: &[Step]) -> (Outcomes, Millis) {
        let homes: SmallVec<[usize; 4]> = steps.iter().map(|step| self.home_of(step.key, &step.op)).collect();
        // Locking in order rules out a deadlock.
        let mut order = homes.clone();
        order.sort_unstable();
        order.dedup();
        let mut locked: SmallVec<[MutexGuard<'_, Shard>; 4]> = order.iter().map(|&i| self.shards[i].lock()).collect();
        let lock_of = |home: &usize| order.partition_point(|other| other < home);
        // Read under the locks, so that time never runs backwards for a key.
        let now = self.clock.now();

        let mut known = false;
        let check = |(step, home): (&Step, &usize)| {
            if step.strangers_only && known {
                return Outcome::of(Verdict::Skipped);
            }
            let outcome = self.check(&mut locked[lock_of(home)], step, now);
            known = outcome.known && !step.strangers_only;
            outcome
        };
        let mut outcomes: Outcomes = steps.iter().zip(&homes).map(check).collect();
        let refusals = Refusals::among(steps, &outcomes);
        for ((step, home), outcome) in steps.iter().zip(&homes).zip(&mut outcomes) {
            if refusals.lets(step, outcome) {
                let shard = &mut locked[lock_of(home)];
                let position = shard.entries.position(step.key).unwrap_or_else(|| {
                    self.make_room(shard, now);
                    shard.entries.add(step.key)
                });
                let entry = shard.entries.at_mut(position);
                step.op.apply(&mut entry.state, now, outcome);
                entry.keep(outcome, now);
                // Most keys hold one short stream at a time, and would leave an empty set for the sweeper.
                // An emptied meter must stay, since it remembers its time, as it does in Redis.
                if matches!(step.op, Op::Lease(_)) && outcome.reset == 0 {
                    shard.entries.remove(position);
                }
            }
        }
        (outcomes, now)
    }

    /// Copies what Redis said of a login, so that an outage gives a guesser no fresh start.
    pub fn mirror(&self, step: &Step, told: &Outcome) {
        let Op::Attempt(lockout, caller, _) = &step.op else { return };
        let mut shard = self.shards[self.home_of(step.key, &step.op)].lock();
        let now = self.clock.now();
        let is_news = told.used > 0 || told.known;
        if (is_news || shard.entries.position(step.key).is_some())
            && let Some(entry) = self.entry_for(&mut shard, step.key, now)
        {
            let reset = entry.state.attempts().adopt(lockout, caller, told, now);
            entry.keep(&Outcome { reset, ..*told }, now);
        }
    }

    /// Gives back the memory of some expired keys. Call it about once a second.
    pub fn sweep(&self) {
        let now = self.clock.now();
        let sweep = |shard: &Mutex<Shard>| {
            let mut shard = shard.lock();
            let count = (shard.entries.len() / SWEEPS_PER_ROUND).max(64);
            shard.sweep(count, now);
            shard.entries.len()
        };
        self.keys.set(self.shards.iter().map(sweep).sum::<usize>() as f64);
    }

    /// Hands over the live entries, a few at a time and with no lock held. One may come twice.
    pub fn copy_out<E>(&self, mut take: impl FnMut(&[(Key, Entry)]) -> Result<(), E>) -> Result<(), E> {
        let (now, mut copies) = (self.clock.now(), Vec::new());
        for shard in &self.shards {
            // Backwards, because a removal moves the last entry down: none can slip past.
            let mut end = usize::MAX;
            while end > 0 {
                let shard = shard.lock();
                end = end.min(shard.entries.len());
                let start = end.saturating_sub(COPIED_AT_ONCE);
                let entries = (start..end).map(|position| shard.entries.at(position));
                copies.extend(entries.filter(|(_, entry)| entry.expires > now).cloned());
                drop(shard);
                take(&copies)?;
                copies.clear();
                end = start;
            }
        }
        Ok(())
    }

    /// Takes back what `copy_out` gave, within the bound on keys.
    pub fn restore(&self, key: Key, entry: Entry) {
        let is_guarded = matches!(entry.state, State::Leases(_) | State::Attempts(_));
        let mut shard = self.shards[self.home_among(key, is_guarded)].lock();
        let now = self.clock.now();
        if entry.expires > now
            && let Some(place) = self.entry_for(&mut shard, key, now)
        {
            *place = entry;
        }
    }

    /// Empties a count of any kind, as [`Op::clearing`] does.
    pub fn erase(&self, key: Key) {
        for is_guarded in [false, true] {
            let mut shard = self.shards[self.home_among(key, is_guarded)].lock();
            let Some(position) = shard.entries.position(key) else { continue };
            self.erased.notify_one();
            let entry = shard.entries.at_mut(position);
            if let State::Attempts(attempts) = &mut entry.state {
                attempts.clear_failures(self.clock.now());
                entry.pinned_until = 0;
            } else {
                shard.entries.remove(position);
            }
        }
    }

    pub fn key_count(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().entries.len()).sum()
    }

    /// Nothing if the key is new and finds no room.
    fn entry_for<'a>(&self, shard: &'a mut Shard, key: Key, now: Millis) -> Option<&'a mut Entry> {
        let position = shard.entries.position(key);
        let position = position.or_else(|| self.make_room(shard, now).then(|| shard.entries.add(key)))?;
        Some(shard.entries.at_mut(position))
    }

    fn home_of(&self, key: Key, op: &Op) -> usize {
        self.home_among(key, matches!(op, Op::Lease(_) | Op::Attempt(..)))
    }

    fn home_among(&self, key: Key, is_guarded: bool) -> usize {
        let per_kind = self.shards.len() / 2;
        let first = if is_guarded { per_kind } else { 0 };
        first + self.hasher.hash_one(key) as usize % per_kind
    }

    fn check(&self, shard: &mut Shard, step: &Step, now: Millis) -> Outcome {
        if let Some(position) = shard.entries.position(step.key) {
            let entry = shard.entries.at_mut(position);
            let outcome = step.op.check(&mut entry.state, now);
            entry.keep(&outcome, now);
            return outcome;
        }
        let outcome = step.op.check(&mut State::Empty, now);
        let is_stored = step.op.writes() && (outcome.verdict == Verdict::Pass || matches!(step.op, Op::Tally(_)));
        if !is_stored || self.make_room(shard, now) {
            return outcome;
        }
        // Every key in reach is refusing someone. A request may pass uncounted, but never a guess.
        self.overflows.increment(1);
        let is_guess = step.op.asks() && matches!(step.op, Op::Attempt(..));
        Outcome::of(if is_guess { Verdict::Unavailable } else { Verdict::Skipped })
    }

    fn make_room(&self, shard: &mut Shard, now: Millis) -> bool {
        let room = shard.make_room(now);
        if room == Room::Evicted {
            self.evictions.increment(1);
        }
        room != Room::None
    }
}

impl Entry {
    fn keep(&mut self, outcome: &Outcome, now: Millis) {
        self.expires = now + outcome.reset;
        self.pinned_until = self.pinned_until.max(now + outcome.wait);
    }
}
