//! One bounded table of states, and what it gives up when it is full.

use serde::{Deserialize, Serialize};

use super::table::Table;
use crate::clock::Millis;
use crate::limit::State;

/// How many evictable entries are compared, and how far the search for them goes.
const CANDIDATES: usize = 8;
const SEARCH: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub state: State,
    pub expires: Millis,
    /// A lock or a refusal is in force, so eviction would set someone free.
    pub pinned_until: Millis,
}

pub struct Shard {
    pub entries: Table<Entry>,
    capacity: usize,
    /// Goes round the table, for both eviction and sweeping.
    hand: usize,
}

/// What it took to make room for a key.
#[derive(PartialEq)]
pub enum Room {
    Free,
    Evicted,
    None,
}

impl Shard {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Table::default(), capacity: capacity.max(1), hand: 0 }
    }

    pub fn make_room(&mut self, now: Millis) -> Room {
        if self.entries.len() < self.capacity {
            return Room::Free;
        }
        let mut lightest: Option<(u64, usize)> = None;
        let mut candidates = 0;
        for _ in 0..SEARCH.min(self.entries.len()) {
            let index = self.advance();
            let (_, entry) = self.entries.at(index);
            if entry.expires <= now {
                self.entries.remove(index);
                return Room::Free;
            }
            if entry.pinned_until <= now {
                let candidate = (entry.state.weight(), index);
                lightest = Some(lightest.map_or(candidate, |lightest| lightest.min(candidate)));
                candidates += 1;
                if candidates == CANDIDATES {
                    break;
                }
            }
        }
        let Some((_, index)) = lightest else { return Room::None };
        self.entries.remove(index);
        Room::Evicted
    }

    /// Drops what has expired among the next `count` entries.
    pub fn sweep(&mut self, count: usize, now: Millis) {
        for _ in 0..count.min(self.entries.len()) {
            let index = self.advance();
            if self.entries.at(index).1.expires <= now {
                self.entries.remove(index);
            }
        }
        self.entries.shrink_if_sparse();
    }

    /// Moves backwards, because a removal fills its gap from the end, with an entry already seen.
    fn advance(&mut self) -> usize {
        let len = self.entries.len();
        self.hand = if self.hand == 0 || self.hand > len { len - 1 } else { self.hand - 1 };
        self.hand
    }
}
