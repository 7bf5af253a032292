//! `challenge`: when a proof of work is demanded.

use super::Rule;
use crate::limit::{Algorithm, Period, Quota};
use crate::policy::matching::PathPattern;
use crate::policy::syntax::{Node, Parsed, Rate};

pub struct ChallengeRule {
    /// Where the service hands out challenges.
    pub path: PathPattern,
    /// Left out beside `surge`, only a surge brings a challenge.
    pub after: Option<u32>,
    pub surge: Option<Quota>,
    /// The most keys that a client may have to derive.
    pub difficulty: u32,
}

impl ChallengeRule {
    pub fn read(node: &Node, rule: &Rule) -> Parsed<Self> {
        let fields = node.fields("`challenge`", &["path", "after", "surge", "difficulty"])?;
        let path = fields.required("path", "/auth/challenge")?.parse(|text| PathPattern::parse(text, false))?;
        if rule.when.paths.iter().any(|defended| path.covers(defended)) {
            fields.forbid("path", "would hide the defended path itself: choose another, such as /auth/challenge")?;
        }
        let surge = fields.optional("surge", |node| match node.rate()? {
            Rate { limit: 1.., period: Period::Month } => Err(node.fault("a surge is brief: use a period such as min")),
            Rate { limit: 0, .. } => Err(node.fault("a surge of 0 never ends: write `after: 0` to challenge everyone")),
            Rate { limit, period } => Ok(Quota { limit, period, algorithm: Algorithm::SlidingWindow { segments: 12 } }),
        })?;
        Ok(Self {
            path,
            after: fields.optional("after", |node| node.count(0..=1_000))?.or(surge.is_none().then_some(3)),
            surge,
            difficulty: fields.or("difficulty", 2_000, |node| node.count(2..=1_000_000))?,
        })
    }
}
