//! A map whose entries also have positions, and that never copies them to grow.
//!
//! A vector that doubles leaves its old halves with the allocator, which made a counter cost twice its size.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use crate::store::Key;

const PAGE: usize = 64;

#[derive(Default)]
pub struct Table<T> {
    positions: HashTable<u32>,
    /// All but the last are full, and none is empty.
    pages: Vec<Vec<(Key, T)>>,
    hasher: foldhash::fast::RandomState,
}

fn pair_at<T>(pages: &[Vec<(Key, T)>], position: usize) -> &(Key, T) {
    &pages[position / PAGE][position % PAGE]
}

impl<T: Default> Table<T> {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn position(&self, key: Key) -> Option<usize> {
        let is_it = |&position: &u32| self.at(position as usize).0 == key;
        self.positions.find(self.hasher.hash_one(key), is_it).map(|&position| position as usize)
    }

    pub fn at(&self, position: usize) -> &(Key, T) {
        pair_at(&self.pages, position)
    }

    pub fn at_mut(&mut self, position: usize) -> &mut T {
        &mut self.pages[position / PAGE][position % PAGE].1
    }

    /// Adds a key that is not there, and tells its position.
    pub fn add(&mut self, key: Key) -> usize {
        let position = self.len();
        if position.is_multiple_of(PAGE) {
            self.pages.push(Vec::with_capacity(PAGE));
        }
        self.pages[position / PAGE].push((key, T::default()));
        let hash_at = |&position: &u32| self.hasher.hash_one(pair_at(&self.pages, position as usize).0);
        self.positions.insert_unique(self.hasher.hash_one(key), position as u32, hash_at);
        position
    }

    /// The last entry takes its position.
    pub fn remove(&mut self, position: usize) {
        let last = self.len() - 1;
        let [hash, last_hash] = [position, last].map(|position| self.hasher.hash_one(self.at(position).0));
        _ = self.positions.find_entry(hash, |&found| found as usize == position).map(|entry| entry.remove());
        if let Some(found) = self.positions.find_mut(last_hash, |&found| found as usize == last) {
            *found = position as u32;
        }
        if let Some(moved) = self.pages[last / PAGE].pop().filter(|_| position != last) {
            self.pages[position / PAGE][position % PAGE] = moved;
        }
        self.pages.truncate(last.div_ceil(PAGE));
    }

    pub fn shrink_if_sparse(&mut self) {
        if self.positions.capacity() > 4 * self.len().max(PAGE) {
            self.positions.shrink_to_fit(|&position| self.hasher.hash_one(pair_at(&self.pages, position as usize).0));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_behaves_like_an_index_map() {
        let (mut table, mut model) = (Table::<u64>::default(), indexmap::IndexMap::new());
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..30_000 {
            let (key, is_growing) = (Key(random.random_range(0..900), 0), round / 5_000 % 2 == 0);
            assert_eq!(table.position(key), model.get_index_of(&key));
            match table.position(key) {
                None if is_growing => {
                    let position = table.add(key);
                    *table.at_mut(position) = round;
                    model.insert(key, round);
                }
                Some(position) if !is_growing || random.random_bool(0.1) => {
                    assert_eq!(Some(*table.at(position)), model.swap_remove_index(position));
                    table.remove(position);
                    table.shrink_if_sparse();
                }
                _ => {}
            }
            assert_eq!((table.len(), table.pages.len()), (model.len(), model.len().div_ceil(PAGE)));
        }
    }
}
