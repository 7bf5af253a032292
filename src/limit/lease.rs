//! A bounded set of named slots that lapse: open streams, and sign-ups within their window.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Outcome, Tag, Verdict};
use crate::clock::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeaseOp {
    Acquire {
        id: Tag,
        max: u32,
        ttl: Millis,
    },
    /// Never revives a lease: a heartbeat may arrive after the release.
    Renew {
        id: Tag,
        ttl: Millis,
    },
    Release {
        id: Tag,
    },
    Clear,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leases {
    ends: BTreeMap<Tag, Millis>,
    by_end: BTreeSet<(Millis, Tag)>,
}

impl Leases {
    pub(super) fn weight(&self) -> u64 {
        // Above a few failed logins: to forget an open stream is to admit one too many.
        self.ends.len() as u64 * 4
    }

    pub(super) fn check(&mut self, op: &LeaseOp, now: Millis) -> Outcome {
        while let Some(&(_, lapsed)) = self.by_end.first().filter(|(end, _)| *end <= now) {
            self.remove(lapsed);
        }
        let open = self.ends.len();
        let (verdict, wait) = match *op {
            LeaseOp::Acquire { max: 0, .. } => (Verdict::Never, 0),
            LeaseOp::Acquire { max, .. } if open >= max as usize => {
                (Verdict::Wait, self.by_end.iter().nth(open - max as usize).map_or(0, |(end, _)| end - now))
            }
            LeaseOp::Renew { id, .. } | LeaseOp::Release { id } if !self.ends.contains_key(&id) => {
                (Verdict::Unknown, 0)
            }
            _ => (Verdict::Pass, 0),
        };
        Outcome { verdict, used: open as u64, wait, reset: self.lifetime(now), ..Outcome::default() }
    }

    pub(super) fn apply(&mut self, op: &LeaseOp, now: Millis, outcome: &mut Outcome) {
        match *op {
            LeaseOp::Acquire { id, ttl, .. } | LeaseOp::Renew { id, ttl } => {
                self.remove(id);
                self.ends.insert(id, now + ttl);
                self.by_end.insert((now + ttl, id));
            }
            LeaseOp::Release { id } => self.remove(id),
            LeaseOp::Clear => *self = Self::default(),
        }
        outcome.reset = self.lifetime(now);
    }

    fn remove(&mut self, id: Tag) {
        if let Some(end) = self.ends.remove(&id) {
            self.by_end.remove(&(end, id));
        }
    }

    fn lifetime(&self, now: Millis) -> Millis {
        self.by_end.last().map_or(0, |(end, _)| end.saturating_sub(now))
    }
}
