//! Finds the callers who come most often, in a fixed number of slots.
//!
//! A key competes for the few slots of one bucket. A newcomer takes a vote from the weakest holder, and
//! its slot with the last, so one-off callers wear each other out and a frequent one stays. Requests are
//! counted only while a slot is held: a figure may be too low, never too high.

use std::sync::Arc;

use crate::engine::{Charged, RuleName};
use crate::policy::CallerName;
use crate::store::Key;

const BUCKETS: usize = 16;
const SLOTS_PER_BUCKET: usize = 4;

#[derive(Clone)]
pub struct Held {
    pub key: Key,
    /// Looked up at the second request of a caller who displaced another, since most make none.
    pub name: Option<Arc<(Arc<RuleName>, CallerName)>>,
    pub requests: u64,
    pub refused: u64,
    votes: u64,
}

#[derive(Default)]
pub struct Talkers([Vec<Held>; BUCKETS]);

impl Talkers {
    /// `hash` must be one that callers cannot predict.
    pub fn add(&mut self, hash: u64, rule: &Arc<RuleName>, charged: &Charged<'_>, is_refused: bool) {
        let (bucket, refused) = (&mut self.0[hash as usize % BUCKETS], u64::from(is_refused));
        let name = || Arc::new((rule.clone(), (charged.name)()));
        let newcomer = |name| Held { key: charged.key, name, requests: 1, refused, votes: 1 };
        if let Some(held) = bucket.iter_mut().find(|held| held.key == charged.key) {
            (held.requests, held.refused, held.votes) = (held.requests + 1, held.refused + refused, held.votes + 1);
            held.name.get_or_insert_with(name);
        } else if bucket.len() < SLOTS_PER_BUCKET {
            bucket.push(newcomer(Some(name())));
        } else if let Some(weakest) = bucket.iter_mut().min_by_key(|held| held.votes) {
            weakest.votes -= 1;
            if weakest.votes == 0 {
                *weakest = newcomer(None);
            }
        }
    }

    pub fn held(&self) -> impl Iterator<Item = &Held> {
        self.0.iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn frequent_callers_stand_out_of_a_flood_and_are_never_overstated() {
        let rule = Arc::new(RuleName { domain: "edge".into(), rule: "api".into() });
        let (mut talkers, mut random, mut sent) = (Talkers::default(), StdRng::seed_from_u64(7), [0; 5]);
        for stranger in 5..200_000 {
            let caller = if random.random_bool(0.15) { random.random_range(0..5) } else { stranger };
            sent.get_mut(caller as usize).into_iter().for_each(|sent| *sent += 1);
            let charged = Charged { key: Key(caller, 0), cost: 1, name: &CallerName::default };
            talkers.add(caller, &rule, &charged, false);
        }
        assert_eq!(talkers.held().count(), BUCKETS * SLOTS_PER_BUCKET);
        for (caller, sent) in (0..).zip(sent) {
            let held = talkers.held().find(|held| held.key == Key(caller, 0)).unwrap();
            assert!(held.name.is_some() && (sent * 99 / 100..=sent).contains(&held.requests), "{caller}");
        }
    }
}
