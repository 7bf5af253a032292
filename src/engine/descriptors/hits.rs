//! The reference's statistics, which count cost and not calls.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hits {
    pub total: u64,
    pub within_limit: u64,
    pub near_limit: u64,
    pub over_limit: u64,
    pub over_limit_with_local_cache: u64,
    pub shadow_mode: u64,
    pub negative: u64,
}

/// Paths and domains may hold anything that a caller sent.
pub trait HitSink: Send + Sync {
    /// `path` is `domain.level.level`.
    fn hits(&self, path: &[u8], hits: &Hits);
    fn unknown_domain(&self, domain: &[u8]);
    /// A call was admitted only because of the global shadow mode.
    fn shadowed_call(&self);
    fn store_failure(&self);
}

impl Hits {
    /// Splits `cost`, added to a count of `before`, at the near mark and at the limit.
    pub(super) fn of(before: u64, cost: u64, limit: u64, near_ratio: f32) -> Self {
        let (after, near) = (before + cost, (limit as f32 * near_ratio) as u64);
        Self {
            total: cost,
            within_limit: if after <= limit { cost } else { 0 },
            near_limit: after.min(limit).saturating_sub(before.max(near)),
            over_limit: after.saturating_sub(before.max(limit)),
            ..Self::default()
        }
    }
}
