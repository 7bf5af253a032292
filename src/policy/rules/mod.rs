//! The kinds of rule, each with the code that reads it.

mod challenge;
mod common;
mod concurrency;
mod defended;
mod limit;
mod login;
mod outcome;
mod refuse;
mod signup;

pub use challenge::ChallengeRule;
pub use common::{Context, Rule};
pub use concurrency::ConcurrencyRule;
pub use defended::{Miss, Submitted};
pub use limit::{Cost, LimitRule, read_quotas, read_rates};
pub use login::{AccountRule, LoginRule, Scope, UnlockRule};
pub use outcome::{Ending, Response};
pub use refuse::Refuse;
pub use signup::SignupRule;
