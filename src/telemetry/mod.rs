//! Metrics, traces and the pacing of repeated warnings.

pub mod catalog;
mod registry;
mod throttle;
mod traces;

pub use registry::{DEFAULT_MAX_SERIES, Metrics, OVERFLOW};
pub use throttle::{Budget, Throttle};
pub use traces::{Trace, Traces};
