//! Login attempts: reserved at the check, settled by the outcome, locked with exponential backoff.
//!
//! The state is a short list of attempts. An open attempt is dated at its deadline, so one that
//! is never reported turns into a failure by itself, and a late report can still find it. A lock
//! is not stored: it follows from the number of failures and the time of the last.

use serde::{Deserialize, Serialize};

use super::{Outcome, Tag, Verdict};
use crate::clock::Millis;

/// Failures kept beyond `after`. By then the doubling has reached any `max_lock`.
const MAX_DOUBLINGS: u64 = 40;
const MAX_KNOWN_SOURCES: usize = 16;
/// The count that all unknown sources share.
const STRANGERS: Tag = 0;
const SETTLED: Tag = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Forget {
    /// All failures go together, this long after the last.
    AfterLast(Millis),
    /// Each failure goes at this age: a sliding window.
    Each(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lockout {
    pub after: u32,
    pub lock_for: Millis,
    pub max_lock: Millis,
    pub forget: Forget,
    /// How long a login makes its source known; 0 for never.
    pub known_for: Millis,
    /// Off only where the report may go to another replica's memory.
    pub unreported_fails: bool,
}

impl Lockout {
    pub fn lock_after(&self, failures: u64) -> Millis {
        match failures.checked_sub(self.after.into()) {
            None => 0,
            Some(doublings) => self.lock_for.saturating_mul(1 << doublings.min(MAX_DOUBLINGS)).min(self.max_lock),
        }
    }

    pub fn memory(&self) -> Millis {
        let (Forget::AfterLast(memory) | Forget::Each(memory)) = self.forget;
        memory
    }
}

/// Who makes an attempt. 0 stands for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    /// The address together with the spelling, so that a login as `roß` makes nothing known to `ross`.
    pub source: Tag,
    pub spelling: Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Settlement {
    Success,
    Neutral,
    Failure,
    /// These two hold even where the reservation was made in another store.
    SuccessAnywhere,
    FailureAnywhere,
}

impl Settlement {
    pub fn anywhere(self) -> Self {
        match self {
            Self::Success => Self::SuccessAnywhere,
            Self::Failure => Self::FailureAnywhere,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttemptOp {
    Reserve {
        id: Tag,
        pending: Millis,
        challenge_after: Option<u32>,
    },
    Settle {
        id: Tag,
        how: Settlement,
    },
    /// Clears the failures of the caller's spelling from every source, once in the lockout's memory.
    Unlock,
    /// Raises a count to what another store knew: that of the caller's source, which becomes known, if it has one.
    Restore {
        failures: u32,
        locked_for: Millis,
    },
    /// Tells of the count that is worst off, whichever source it belongs to.
    Inspect,
    /// Clears every failure. Open attempts and known sources stay.
    Clear,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Attempt {
    id: Tag,
    at: Millis,
    count: Tag,
    spelling: Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct KnownSource {
    source: Tag,
    spelling: Tag,
    until: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    attempts: Vec<Attempt>,
    /// Least recently used first.
    known: Vec<KnownSource>,
    next_unlock: Millis,
}

/// One count at one instant.
#[derive(Default)]
struct Standing {
    failures: u64,
    open: u64,
    newest: Millis,
    locked_for: Millis,
}

impl Attempt {
    fn has_failed(&self, now: Millis) -> bool {
        self.id == SETTLED || self.at <= now
    }
}

impl Attempts {
    pub(super) fn weight(&self) -> u64 {
        // A known source outweighs stray failures, which a flood makes at will.
        self.attempts.len() as u64 + self.known.len().min(1) as u64 * 4
    }

    pub(super) fn check(&mut self, lockout: &Lockout, caller: &Caller, op: &AttemptOp, now: Millis) -> Outcome {
        self.age(lockout, now);
        let standing = self.standing(self.count_of(caller), lockout, now);
        let spent = standing.failures + standing.open;
        let verdict = match *op {
            AttemptOp::Reserve { .. } if standing.locked_for > 0 => Verdict::Wait,
            AttemptOp::Reserve { challenge_after: Some(after), .. } if spent >= after.into() => Verdict::Challenge,
            AttemptOp::Reserve { .. } if spent >= lockout.after.into() && standing.open > 0 => Verdict::Busy,
            AttemptOp::Settle { how: Settlement::SuccessAnywhere | Settlement::FailureAnywhere, .. } => Verdict::Pass,
            AttemptOp::Settle { id, .. } if !self.attempts.iter().any(|attempt| attempt.id == id) => Verdict::Unknown,
            AttemptOp::Unlock if now < self.next_unlock || !self.attempts.iter().any(cleared_by(caller, now)) => {
                Verdict::Unknown
            }
            _ => Verdict::Pass,
        };
        let plight = |count: &Tag| {
            let standing = self.standing(*count, lockout, now);
            (standing.locked_for, standing.failures)
        };
        let worst = (*op == AttemptOp::Inspect).then(|| self.counts().max_by_key(plight)).flatten();
        let mut outcome = Outcome::of(verdict);
        self.describe(lockout, worst.unwrap_or(self.count_of(caller)), now, &mut outcome);
        outcome
    }

    pub(super) fn apply(
        &mut self,
        lockout: &Lockout,
        caller: &Caller,
        op: &AttemptOp,
        now: Millis,
        outcome: &mut Outcome,
    ) {
        let new = Attempt { id: SETTLED, at: now, count: self.count_of(caller), spelling: caller.spelling };
        match *op {
            AttemptOp::Reserve { id, pending, .. } => {
                self.record(Attempt { id, at: now + pending, ..new }, lockout, now)
            }
            AttemptOp::Settle { id, how } => {
                let index = self.attempts.iter().position(|attempt| attempt.id == id);
                let attempt = index.map_or(new, |index| self.attempts.remove(index));
                match how {
                    Settlement::Neutral => {}
                    Settlement::Success | Settlement::SuccessAnywhere => self.succeed(lockout, caller, now),
                    Settlement::Failure | Settlement::FailureAnywhere => {
                        self.record(Attempt { id: SETTLED, at: attempt.at.min(now), ..attempt }, lockout, now);
                    }
                }
            }
            AttemptOp::Restore { failures, locked_for } => {
                if caller.source != 0 && lockout.known_for > 0 && new.count == STRANGERS {
                    self.make_known(lockout, caller, now);
                }
                let count = self.count_of(caller);
                let at = (now + locked_for).saturating_sub(lockout.lock_after(failures.into())).min(now);
                let missing = u64::from(failures).saturating_sub(self.standing(count, lockout, now).failures);
                self.attempts.extend(std::iter::repeat_n(Attempt { at, count, ..new }, missing as usize));
            }
            AttemptOp::Unlock => {
                let cleared = cleared_by(caller, now);
                self.attempts.retain(|attempt| !cleared(attempt));
                self.next_unlock = now + lockout.memory();
            }
            AttemptOp::Inspect => {}
            AttemptOp::Clear => self.clear_failures(now),
        }
        if !matches!(op, AttemptOp::Reserve { .. }) {
            // What was just removed may have been all that kept older failures in mind.
            self.age(lockout, now);
        }
        self.describe(lockout, self.count_of(caller), now, outcome);
    }

    pub fn clear_failures(&mut self, now: Millis) {
        self.attempts.retain(|attempt| !attempt.has_failed(now));
    }

    /// Takes over what another store said of the caller's count, and returns how long that matters.
    pub fn adopt(&mut self, lockout: &Lockout, caller: &Caller, told: &Outcome, now: Millis) -> Millis {
        self.age(lockout, now);
        if told.known {
            self.make_known(lockout, caller, now);
        }
        let count = if told.known { caller.source } else { STRANGERS };
        let at = (now + told.wait).saturating_sub(lockout.lock_after(told.used));
        self.attempts.retain(|attempt| attempt.count != count);
        let failure = Attempt { id: SETTLED, at, count, spelling: caller.spelling };
        self.attempts.extend(std::iter::repeat_n(failure, told.used as usize));
        self.lifetime(lockout, now)
    }

    fn count_of(&self, caller: &Caller) -> Tag {
        if self.known.iter().any(|known| known.source == caller.source) { caller.source } else { STRANGERS }
    }

    fn standing(&self, count: Tag, lockout: &Lockout, now: Millis) -> Standing {
        let mut standing = Standing::default();
        let mut last_failure = 0;
        for attempt in self.attempts.iter().filter(|attempt| attempt.count == count) {
            standing.newest = standing.newest.max(attempt.at);
            if attempt.has_failed(now) {
                standing.failures += 1;
                last_failure = last_failure.max(attempt.at);
            } else {
                standing.open += 1;
            }
        }
        if standing.failures >= lockout.after.into() {
            standing.locked_for = (last_failure + lockout.lock_after(standing.failures)).saturating_sub(now);
        }
        standing
    }

    fn counts(&self) -> impl Iterator<Item = Tag> + use<> {
        let sources: Vec<Tag> = self.known.iter().map(|known| known.source).collect();
        sources.into_iter().chain([STRANGERS])
    }

    fn age(&mut self, lockout: &Lockout, now: Millis) {
        self.known.retain(|known| known.until > now && lockout.known_for > 0);
        let known = &self.known;
        self.attempts.retain(|attempt| {
            let is_counted = attempt.count == STRANGERS || known.iter().any(|known| known.source == attempt.count);
            is_counted && (lockout.unreported_fails || attempt.id == SETTLED || attempt.at > now)
        });
        for count in self.counts() {
            let standing = self.standing(count, lockout, now);
            if standing.locked_for == 0 {
                self.attempts.retain(|attempt| match lockout.forget {
                    _ if attempt.count != count => true,
                    Forget::AfterLast(memory) => standing.newest + memory > now,
                    Forget::Each(memory) => attempt.at + memory > now,
                });
            }
        }
    }

    fn record(&mut self, new: Attempt, lockout: &Lockout, now: Millis) {
        self.attempts.push(new);
        if self.standing(new.count, lockout, now).failures > u64::from(lockout.after) + MAX_DOUBLINGS {
            let first = self.attempts.iter().position(|old| old.count == new.count && old.has_failed(now));
            first.map(|index| self.attempts.remove(index));
        }
    }

    fn succeed(&mut self, lockout: &Lockout, caller: &Caller, now: Millis) {
        // With known sources no login clears the strangers' count: that would give them fresh guesses.
        let own_count = if lockout.known_for == 0 { STRANGERS } else { caller.source };
        if caller.spelling == 0 || (lockout.known_for > 0 && caller.source == 0) {
            return;
        }
        let cleared = cleared_by(caller, now);
        self.attempts.retain(|attempt| !(attempt.count == own_count && cleared(attempt)));
        if lockout.known_for > 0 {
            self.make_known(lockout, caller, now);
        }
    }

    fn make_known(&mut self, lockout: &Lockout, caller: &Caller, now: Millis) {
        self.known.retain(|known| known.source != caller.source);
        if self.known.len() >= MAX_KNOWN_SOURCES {
            // The owner of a look-alike name displaces their own sources first.
            let oldest = self.known.iter().position(|known| known.spelling == caller.spelling).unwrap_or(0);
            self.known.remove(oldest);
        }
        self.known.push(KnownSource {
            source: caller.source,
            spelling: caller.spelling,
            until: now + lockout.known_for,
        });
    }

    fn lifetime(&self, lockout: &Lockout, now: Millis) -> Millis {
        let counts = self.counts().map(|count| match self.standing(count, lockout, now) {
            Standing { failures: 0, open: 0, .. } => 0,
            Standing { failures, open, newest, .. } => {
                newest + lockout.memory().max(lockout.lock_after(failures + open))
            }
        });
        let end = counts.chain(self.known.iter().map(|known| known.until)).fold(self.next_unlock, Millis::max);
        end.saturating_sub(now)
    }

    fn describe(&self, lockout: &Lockout, count: Tag, now: Millis, outcome: &mut Outcome) {
        let standing = self.standing(count, lockout, now);
        outcome.known = count != STRANGERS;
        outcome.used = standing.failures;
        outcome.wait = standing.locked_for;
        outcome.reset = self.lifetime(lockout, now);
    }
}

/// A success speaks only for the name as it was spelled: the application may tell `roß` from `ross`.
fn cleared_by(caller: &Caller, now: Millis) -> impl Fn(&Attempt) -> bool + use<> {
    let spelling = caller.spelling;
    move |attempt| spelling != 0 && attempt.spelling == spelling && attempt.has_failed(now)
}
