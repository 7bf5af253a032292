//! Periods, and the windows that they cut time into.

use serde::{Deserialize, Serialize};

use crate::clock::{DAY, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Period {
    /// Never 0.
    Every(Millis),
    /// The UTC calendar's month.
    Month,
}

impl Period {
    /// The length; for a month, that of a usual one.
    pub fn length(self) -> Millis {
        match self {
            Self::Every(length) => length.max(1),
            Self::Month => 30 * DAY,
        }
    }

    /// Tells periods apart in keys and on the wire.
    pub fn code(self) -> u64 {
        if self == Self::Month { 0 } else { self.length() }
    }

    /// The number of the window that holds `now`, counted from the epoch.
    pub fn window_at(self, now: Millis) -> u64 {
        match self {
            Self::Every(_) => now / self.length(),
            Self::Month => {
                // No month is longer than 31 days, so this guess is never too late.
                let mut month = now / (31 * DAY);
                while self.start_of(month + 1) <= now {
                    month += 1;
                }
                month
            }
        }
    }

    pub fn start_of(self, window: u64) -> Millis {
        const DAYS_BEFORE_MONTH: [u64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
        const LEAP_DAYS_BEFORE_1970: u64 = 477;
        match self {
            Self::Every(_) => window * self.length(),
            Self::Month => {
                let (years, month) = (window / 12, (window % 12) as usize);
                let last_february = 1969 + years + u64::from(month >= 2);
                let leap_days = last_february / 4 - last_february / 100 + last_february / 400;
                (years * 365 + DAYS_BEFORE_MONTH[month] + leap_days - LEAP_DAYS_BEFORE_1970) * DAY
            }
        }
    }
}
