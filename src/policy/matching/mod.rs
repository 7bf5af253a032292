//! From a request to the rules that apply to it, and the keys that they count under.

mod address;
mod caller;
mod condition;
mod index;
mod key;
mod path;
mod request;

pub use address::parse_address;
pub use caller::CallerName;
pub use condition::{Condition, Seen, Unmet};
pub use index::Indexed;
pub use key::{IfMissing, KeySpec, Keyed, push_address};
pub use path::{Path, PathPattern};
pub use request::{BUILT_IN_FACTS, Facts, LABELS_IN_DOUBT, Request};
