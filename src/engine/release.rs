//! The life of a lease after it is granted: heartbeats, then the release.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::ticket::{Item, Ticket};
use super::{Engine, Gap};
use crate::clock::{MINUTE, Millis};
use crate::limit::{LeaseOp, MAX_DURATION, Op, Quota, RateOp, Verdict};
use crate::policy::{Cost, Request};
use crate::store::{Key, Placement, Step};

/// Heartbeats that go to the store in one transaction.
const RENEWALS_AT_ONCE: usize = 128;

#[derive(Serialize, Deserialize)]
pub enum Leased {
    /// A place under a ceiling.
    Slot { key: Key, placement: Placement, ttl: Millis },
    /// A limit that is charged when the response ends.
    Debt { key: Key, placement: Placement, quota: Quota, cost: Cost },
}

impl Item for Leased {
    fn is_sound(&self) -> bool {
        match self {
            Self::Slot { ttl, .. } => *ttl <= MAX_DURATION,
            Self::Debt { placement, quota, .. } => placement.fallback.iter().chain([quota]).all(Quota::is_sound),
        }
    }
}

/// Dropping it releases the slots that its steps may have taken. Envoy cancels the call of a client
/// who leaves, so no release would follow, and aborted handshakes could fill a ceiling.
pub struct Unclaimed<'a> {
    engine: &'a Arc<Engine>,
    steps: &'a [Step],
}

impl Unclaimed<'_> {
    /// The call is being answered.
    pub fn claim(mut self) {
        self.steps = &[];
    }
}

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        let release = |step: &Step| match step.op {
            Op::Lease(LeaseOp::Acquire { id, .. }) => {
                Some(Step::new(step.key, Op::Lease(LeaseOp::Release { id }), step.placement))
            }
            _ => None,
        };
        let releases: Vec<_> = self.steps.iter().filter_map(release).collect();
        if !releases.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            let engine = self.engine.clone();
            self.engine.reports.spawn_on(async move { engine.write_report(&releases).await }, &runtime);
        }
    }
}

impl Engine {
    pub(super) fn unclaimed<'a>(self: &'a Arc<Self>, steps: &'a [Step]) -> Unclaimed<'a> {
        Unclaimed { engine: self, steps }
    }

    pub async fn heartbeat(&self, leases: &[&[u8]]) {
        let mut steps = Vec::new();
        for Ticket { id, items, .. } in leases.iter().filter_map(|text| self.redeem(Some(text))) {
            steps.extend(items.into_iter().filter_map(|item| match item {
                Leased::Slot { key, placement, ttl } => {
                    Some(Step::new(key, Op::Lease(LeaseOp::Renew { id, ttl }), placement))
                }
                Leased::Debt { .. } => None,
            }));
        }
        for steps in steps.chunks(RENEWALS_AT_ONCE) {
            self.write_report(steps).await;
        }
    }

    pub(super) fn report_release(self: &Arc<Self>, facts: &Request<'_>) -> Option<JoinHandle<()>> {
        let ticket: Ticket<Leased> = self.redeem(facts.raw("lease"))?;
        let age = self.clock.now().saturating_sub(ticket.issued);
        let (mut steps, mut needed_heartbeats, mut charges) = (Vec::new(), Vec::new(), Vec::new());
        for item in ticket.items {
            match item {
                Leased::Slot { key, placement, ttl } => {
                    steps.push(Step::new(key, Op::Lease(LeaseOp::Release { id: ticket.id }), placement));
                    needed_heartbeats.push(age >= ttl && !ticket.degraded);
                }
                Leased::Debt { key, placement, quota, cost } => {
                    charges.push(Step::new(key, Op::Rate(quota, RateOp::Charge(cost.amount(facts))), placement));
                }
            }
        }
        if !charges.is_empty() {
            // A release may come twice, and only the first may charge.
            let key = self.keys.start().push("charged").push(ticket.id.to_le_bytes()).finish();
            let placement =
                Placement { local: charges.iter().all(|step| step.placement.local), ..Placement::default() };
            steps.push(Step::new(key, Op::Rate(Quota::once_per(MINUTE), RateOp::Take(1)), placement));
        }
        let engine = self.clone();
        Some(self.reports.spawn(async move {
            let executed = engine.write_report(&steps).await;
            let verdicts = || executed.outcomes.iter().map(|outcome| outcome.verdict);
            if !executed.degraded && verdicts().zip(needed_heartbeats).any(|slot| slot == (Verdict::Unknown, true)) {
                engine.gaps.report(Gap::NoHeartbeats, b"");
            }
            if !charges.is_empty() && !verdicts().any(Verdict::refuses) {
                engine.write_report(&charges).await;
            }
        }))
    }
}
