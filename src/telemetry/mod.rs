//! Metrics and the pacing of repeated warnings.

pub mod catalog;
mod registry;
mod throttle;

pub use registry::{DEFAULT_MAX_SERIES, Metrics, OVERFLOW};
pub use throttle::Throttle;
