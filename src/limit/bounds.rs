//! The ranges within which the algorithms cannot overflow. A policy keeps to them; a forged ticket need not.

use super::{Algorithm, Caller, Lockout, Period, Quota, Tag, tag_from};
use crate::clock::{DAY, Millis};

pub const MAX_DURATION: Millis = 366 * DAY;
/// Each failure is kept by itself.
pub const MAX_AFTER: u32 = 1_000;
pub const MAX_SEGMENTS: u8 = 60;

pub fn is_tag(tag: Tag) -> bool {
    tag <= tag_from(u64::MAX)
}

impl Quota {
    pub fn is_sound(&self) -> bool {
        match (self.period, self.algorithm) {
            (Period::Month, algorithm) => algorithm == Algorithm::FixedWindow,
            (_, Algorithm::SlidingWindow { segments }) if !(1..=MAX_SEGMENTS).contains(&segments) => false,
            (Period::Every(length), _) => (1..=MAX_DURATION).contains(&length),
        }
    }
}

impl Lockout {
    pub fn is_sound(&self) -> bool {
        let lengths = [self.lock_for, self.max_lock, self.memory(), self.known_for];
        (1..=MAX_AFTER).contains(&self.after) && lengths.iter().all(|length| *length <= MAX_DURATION)
    }
}

impl Caller {
    pub fn is_sound(&self) -> bool {
        is_tag(self.source) && is_tag(self.spelling)
    }
}
