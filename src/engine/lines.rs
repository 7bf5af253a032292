//! First come, first served: callers who wait for one key, of whom only the first asks the store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout_at};

use crate::limit::Tag;
use crate::store::Key;

/// In all lines together.
const MAX_WAITING: usize = 20_000;

pub type LineName = (Key, Tag);

struct Line {
    /// Tokio's mutex is fair, which makes the order.
    turn: Arc<tokio::sync::Mutex<()>>,
    waiting: u32,
    /// When the first in line expects a permit.
    next_permit: Instant,
}

#[derive(Default)]
struct Waiting {
    lines: HashMap<LineName, Line>,
    total: usize,
}

#[derive(Default)]
pub struct Lines(Mutex<Waiting>);

/// Dropping it leaves the line.
pub struct Place<'a> {
    lines: &'a Lines,
    name: LineName,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Lines {
    /// If anyone waits in this line, when its next permit is due.
    pub fn next_permit(&self, name: LineName) -> Option<Instant> {
        self.0.lock().lines.get(&name).map(|line| line.next_permit)
    }

    /// Joins a line and waits to be first in it. Gives nothing if it is full, or once `until` has come.
    pub async fn reach_front(&self, name: LineName, length: u32, until: Instant) -> Option<Place<'_>> {
        let turn = {
            let mut waiting = self.0.lock();
            if waiting.total >= MAX_WAITING || waiting.lines.get(&name).map_or(0, |line| line.waiting) >= length {
                return None;
            }
            waiting.total += 1;
            let new = || Line { turn: Arc::default(), waiting: 0, next_permit: Instant::now() };
            let line = waiting.lines.entry(name).or_insert_with(new);
            line.waiting += 1;
            line.turn.clone()
        };
        let mut place = Place { lines: self, name, turn: None };
        place.turn = Some(timeout_at(until, turn.lock_owned()).await.ok()?);
        Some(place)
    }
}

impl Place<'_> {
    pub async fn wait_until(&self, permit: Instant) {
        self.lines.0.lock().lines.entry(self.name).and_modify(|line| line.next_permit = permit);
        tokio::time::sleep_until(permit).await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiting = self.lines.0.lock();
        waiting.total -= 1;
        match waiting.lines.get_mut(&self.name) {
            Some(line) if line.waiting > 1 => line.waiting -= 1,
            _ => _ = waiting.lines.remove(&self.name),
        }
    }
}
