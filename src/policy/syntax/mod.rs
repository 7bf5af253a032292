//! From files to values: everything about how a policy is written, and nothing about what it means.

mod fault;
mod files;
mod reader;
mod units;
mod yaml;

pub use fault::{Fault, Notice, Parsed, Position, Severity};
pub use files::{SourceFile, is_policy_file, read_sources};
pub use reader::{Fields, closest};
pub use units::{Rate, format_duration, format_period, parse_duration};
pub use yaml::{Kind, Node, Size, parse_documents, parse_within};
