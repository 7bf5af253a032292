//! Bounds the memory of the transactions that wait for one Redis, and keeps a part for reports.
//!
//! A decision that finds no room is made from memory. A lost report leaves an attempt open or a
//! slot taken, which turns away more callers later, so reports go last.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::store::Step;

const BYTES: usize = 32 << 20;
const BYTES_FOR_DECISIONS: usize = BYTES / 4 * 3;
/// Stands for the waiting call too.
const LEAST_BYTES: usize = 2 << 10;
pub const MOST_SEATS: usize = BYTES / LEAST_BYTES;

#[derive(Default)]
pub struct Room(Arc<AtomicUsize>);

/// Dropping it gives the room back.
pub struct Seat {
    taken: Arc<AtomicUsize>,
    bytes: usize,
}

impl Room {
    pub fn seat(&self, steps: &[Step]) -> Option<Seat> {
        // These names hold a caller's own text.
        let names: usize = steps.iter().flat_map(|step| &step.foreign).map(|foreign| foreign.name.len()).sum();
        let bytes = (size_of_val(steps) + names).max(LEAST_BYTES);
        let most = if steps.iter().all(|step| step.op.asks()) { BYTES_FOR_DECISIONS } else { BYTES };
        self.0.fetch_update(Relaxed, Relaxed, |taken| Some(taken + bytes).filter(|&total| total <= most)).ok()?;
        Some(Seat { taken: self.0.clone(), bytes })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::{LeaseOp, Op};
    use crate::store::{ForeignKey, Key, Placement};

    const ACQUIRE: LeaseOp = LeaseOp::Acquire { id: 1, max: 1, ttl: 1 };

    fn step(op: LeaseOp) -> Step {
        Step::new(Key(1, 1), Op::Lease(op), Placement::default())
    }

    fn fill(room: &Room, step: Step) -> Vec<Seat> {
        std::iter::from_fn(|| room.seat(std::slice::from_ref(&step))).collect()
    }

    #[test]
    fn reports_find_room_when_decisions_find_none() {
        let room = Room::default();
        let (decisions, reports) = (fill(&room, step(ACQUIRE)), fill(&room, step(LeaseOp::Release { id: 1 })));
        assert_eq!((decisions.len(), reports.len()), (12_288, 4_096));
        drop(decisions);
        assert_eq!(fill(&room, step(ACQUIRE)).len(), 8_192);
    }

    #[test]
    fn long_names_take_more_room() {
        let foreign = Some(ForeignKey { name: vec![0; 1 << 20].into(), is_per_second: false });
        assert_eq!(fill(&Room::default(), Step { foreign, ..step(ACQUIRE) }).len(), 23);
    }
}
