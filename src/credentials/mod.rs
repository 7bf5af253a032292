//! Reads the account and other fields from a login request.
//!
//! The application parses the same request again with a parser of its own. Wherever the two could
//! disagree, a guess would be counted under the wrong account or not at all, so such a request is
//! [`Unreadable`]. The checks keep to the fields that are asked for where they can, so that no
//! password gets a user refused.

mod account;
mod fields;
mod fold;
mod form;
mod json;
mod media;
mod multipart;
mod name;
mod submission;
#[cfg(test)]
mod tests;
mod unreadable;

pub use account::{Account, AccountSource};
pub use fields::Fields;
pub use fold::fold_account;
pub use name::FieldName;
pub use submission::Submission;
pub use unreadable::Unreadable;
