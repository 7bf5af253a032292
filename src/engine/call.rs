//! A call to the rate limit API and its answer, free of Envoy's types.

use smallvec::SmallVec;

use super::{Deadline, Header};
use crate::clock::Millis;
use crate::limit::{Period, Quota};
use crate::policy::Facts;

pub struct Call<'a> {
    pub domain: &'a [u8],
    pub descriptors: &'a [Descriptor<'a>],
    pub deadline: Deadline,
}

#[derive(Default)]
pub struct Descriptor<'a> {
    pub entries: Facts<'a>,
    pub hits: u64,
    /// The hits are given back.
    pub is_refund: bool,
    /// Overrides the tree.
    pub limit: Option<(u32, Period)>,
}

impl<'a> Descriptor<'a> {
    /// For a descriptor that carries facts: `request`, `outcome` or `release`.
    pub fn kind(&self) -> Option<&'a [u8]> {
        self.entries.first().filter(|(key, _)| *key == b"edgeward").map(|(_, kind)| *kind)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("rate limit domain must not be empty")]
    NoDomain,
    #[error("rate limit descriptor list must not be empty")]
    NoDescriptors,
    #[error("no rate limit configuration loaded")]
    NoPolicy,
    #[error("a call has at most {0} descriptors")]
    TooManyDescriptors(usize),
}

/// Where a caller stands against one limit.
#[derive(Clone, Debug)]
pub struct Standing {
    pub name: String,
    pub quota: Quota,
    pub remaining: u64,
    pub reset: Millis,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub is_over: bool,
    pub is_unlimited: bool,
    /// The tightest limit that the descriptor met.
    pub standing: Option<Standing>,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub is_refused: bool,
    /// Envoy is to answer 403, not 429.
    pub is_blocked: bool,
    /// One for each descriptor.
    pub statuses: SmallVec<[Status; 1]>,
    pub headers: Vec<Header>,
    pub body: String,
    pub lease: Option<String>,
    /// The passing descriptor rules' `metadata`, where the reference's dynamic metadata is asked for.
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}
