//! What this replica has decided lately, by rule and by caller, in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use super::talkers::{Held, Talkers};
use super::views::{RuleTraffic, Talker, Top, Traffic};
use crate::clock::{Clock, MINUTE, Millis, SECOND};
use crate::engine::{RuleName, Ruling, Sighting, Watcher};
use crate::policy::CallerName;

const SHARDS: usize = 32;
const STEP: Millis = 10 * SECOND;
const STEPS: u64 = 90;
const RULES_PER_STEP: usize = 200;
const RULES_SHOWN: usize = 50;
/// Callers are ranked over the current minute and those before it.
const MINUTES: u64 = 5;
const CALLERS_PER_MINUTE: usize = 500;

/// Admitted, refused, and refused by a shadow rule.
type Rulings = [u64; 3];

/// What has come since the last `collect`, and the callers of the current minute.
#[derive(Default)]
struct Shard {
    /// By the address of the name, which the value keeps in use.
    rulings: HashMap<usize, (Arc<RuleName>, Rulings), foldhash::fast::RandomState>,
    /// The heaviest, and the most refused.
    talkers: [Talkers; 2],
}

#[derive(Default)]
struct Past {
    steps: VecDeque<(u64, HashMap<Arc<RuleName>, Rulings>)>,
    minute: u64,
    minutes: VecDeque<(u64, [Vec<Held>; 2])>,
}

pub struct Monitor {
    shards: [Mutex<Shard>; SHARDS],
    hasher: foldhash::quality::RandomState,
    past: Mutex<Past>,
    clock: Clock,
}

impl Watcher for Monitor {
    fn saw(&self, &Sighting { rule, ruling, charged, .. }: &Sighting<'_>) {
        let hash = self.hasher.hash_one(charged.map(|charged| charged.key));
        let shard = &mut *self.shards[(hash >> 32) as usize % SHARDS].lock();
        let column = [Ruling::Admitted, Ruling::Refused, Ruling::Shadowed].iter().position(|it| *it == ruling);
        if let Some(column) = column {
            shard.rulings.entry(Arc::as_ptr(rule).addr()).or_insert_with(|| (rule.clone(), [0; 3])).1[column] += 1;
        }
        if let Some(charged) = &charged {
            let is_refused = matches!(ruling, Ruling::Refused | Ruling::Shadowed);
            for talkers in &mut shard.talkers[..=usize::from(is_refused)] {
                talkers.add(hash, rule, charged, is_refused);
            }
        }
    }
}

impl Monitor {
    pub fn new(clock: Clock) -> Self {
        let past = Past { minute: clock.now() / MINUTE, ..Past::default() };
        Self { shards: Default::default(), hasher: Default::default(), past: past.into(), clock }
    }

    /// Dates what has come since the last call. Call it about once a second.
    pub fn collect(&self) {
        let past = &mut *self.past.lock();
        let now = self.clock.now();
        let (step, minute) = (now / STEP, now / MINUTE);
        let mut rulings = past.steps.pop_back_if(|(last, _)| *last >= step).unwrap_or_default().1;
        let mut ended = [Vec::new(), Vec::new()];
        for shard in &self.shards {
            let mut shard = shard.lock();
            for (_, (rule, new)) in shard.rulings.drain() {
                rulings.entry(rule).or_default().iter_mut().zip(new).for_each(|(sum, new)| *sum += new);
            }
            if minute != past.minute {
                let talkers = std::mem::take(&mut shard.talkers);
                drop(shard);
                ended.iter_mut().zip(&talkers).for_each(|(ended, talkers)| ended.extend(talkers.held().cloned()));
            }
        }
        if rulings.len() > RULES_PER_STEP {
            rulings = busiest(rulings.into_iter().collect(), RULES_PER_STEP, |(_, it)| it.iter().sum()).collect();
        }
        past.steps.push_back((step, rulings));
        past.steps.retain(|(earlier, _)| earlier + STEPS > step);
        if minute != past.minute {
            let kept = ended.map(|held| busiest(held, CALLERS_PER_MINUTE, |held| held.requests).collect());
            past.minutes.push_back((std::mem::replace(&mut past.minute, minute), kept));
            past.minutes.retain(|(earlier, _)| (earlier + 1..=earlier + MINUTES).contains(&minute));
        }
    }

    pub fn traffic(&self) -> Traffic {
        self.collect();
        let past = self.past.lock();
        let first = (past.steps.back().map_or(0, |(last, _)| *last) + 1).saturating_sub(STEPS);
        let mut by_rule = BTreeMap::<&RuleName, [Vec<u64>; 3]>::new();
        for (step, rulings) in past.steps.iter().filter(|(step, _)| (first..first + STEPS).contains(step)) {
            for (rule, rulings) in rulings {
                let series = by_rule.entry(rule).or_insert_with(|| [(); 3].map(|()| vec![0; STEPS as usize]));
                series.iter_mut().zip(rulings).for_each(|(series, count)| series[(step - first) as usize] += count);
            }
        }
        let shown = busiest(by_rule.into_iter().collect(), RULES_SHOWN, |(_, series)| series.iter().flatten().sum());
        let rules = shown.map(|(rule, [admitted, refused, shadow_refused])| RuleTraffic {
            rule: rule.clone(),
            admitted,
            refused,
            shadow_refused,
        });
        Traffic { from: first * STEP, step_seconds: STEP / SECOND, rules: rules.collect() }
    }

    pub fn top(&self, count: usize, is_wanted: impl Fn(&RuleName) -> bool) -> Top {
        self.collect();
        let past = self.past.lock();
        let [heaviest, most_refused] = [0, 1].map(|list| {
            let mut held: Vec<_> = past.minutes.iter().flat_map(|(_, lists)| lists[list].iter().cloned()).collect();
            self.shards.iter().for_each(|shard| held.extend(shard.lock().talkers[list].held().cloned()));
            // By key too, since names are cut and secrets hidden.
            let mut sums = BTreeMap::<_, [u64; 2]>::new();
            for (name, held) in held.iter().filter_map(|held| Some((held.name.as_deref()?, held))) {
                if !name.1.is_everyone() && is_wanted(&name.0) {
                    let [requests, refused] = sums.entry((name, held.key)).or_default();
                    (*requests, *refused) = (*requests + held.requests, *refused + held.refused);
                }
            }
            let talker =
                |(((rule, caller), _), [requests, refused]): ((&(Arc<RuleName>, CallerName), _), [u64; 2])| Talker {
                    rule: RuleName::clone(rule),
                    caller: caller.clone(),
                    requests: (list == 0).then_some(requests),
                    refused,
                };
            busiest(sums.into_iter().collect(), count, |(_, [requests, _])| *requests).map(talker).collect()
        });
        Top { from: past.minute.saturating_sub(MINUTES) * MINUTE, heaviest, most_refused }
    }
}

fn busiest<T>(mut items: Vec<T>, count: usize, weight: impl Fn(&T) -> u64) -> impl Iterator<Item = T> {
    items.sort_by_cached_key(|item| Reverse(weight(item)));
    items.into_iter().take(count)
}
