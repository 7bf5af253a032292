//! Collects the engine's rulings, and the names of the callers who may be shown.

use std::collections::HashMap;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::engine::{Ruling, Sighting, Watcher};
use crate::policy::CallerName;
use crate::store::Key;

pub type ByKey<T> = HashMap<Key, T, foldhash::fast::RandomState>;
pub type Rulings = SmallVec<[Ruled; 4]>;

#[derive(Clone, Copy)]
pub struct Ruled {
    pub rule: u32,
    pub ruling: Ruling,
    pub key: Option<Key>,
    pub cost: u64,
}

#[derive(Default)]
pub struct Observer {
    rulings: Mutex<Rulings>,
    names: Mutex<ByKey<CallerName>>,
}

impl Observer {
    /// The rulings since the last call.
    pub fn take(&self) -> Rulings {
        std::mem::take(&mut self.rulings.lock())
    }

    /// Known for every caller who was refused.
    pub fn name_of(&self, key: Key) -> String {
        self.names.lock().get(&key).map(CallerName::to_string).unwrap_or_default()
    }
}

impl Watcher for Observer {
    fn saw(&self, &Sighting { number, ruling, charged, .. }: &Sighting<'_>) {
        if let Some(charged) = charged.filter(|_| matches!(ruling, Ruling::Refused | Ruling::Shadowed)) {
            self.names.lock().entry(charged.key).or_insert_with(charged.name);
        }
        let (key, cost) = charged.map(|charged| (charged.key, charged.cost)).unzip();
        self.rulings.lock().push(Ruled { rule: number, ruling, key, cost: cost.unwrap_or(1) });
    }
}
