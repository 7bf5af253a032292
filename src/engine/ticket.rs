//! `attempt` and `lease`: what Envoy carries from a decision to the report of how the stream ended.
//!
//! A ticket holds all that its report needs, so it may come back to any replica, twice, late or
//! never. It holds hashes, never a name. Its seal shows damage and, with a secret, forgery.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Engine, Gap};
use crate::clock::Millis;
use crate::limit::{Tag, is_tag, tag_from};

const VERSION: &str = "1.";

#[derive(Serialize, Deserialize)]
pub struct Ticket<T> {
    replica: u32,
    pub id: Tag,
    pub issued: Millis,
    /// Redis was away, so what this holds may be in one replica's memory alone.
    pub degraded: bool,
    pub items: Vec<T>,
}

/// Without a secret anyone can seal a ticket, so its numbers are checked before they are counted with.
pub trait Item: DeserializeOwned {
    fn is_sound(&self) -> bool;
}

pub fn new_id() -> Tag {
    tag_from(rand::random())
}

impl Engine {
    pub(super) fn issue<T: Serialize>(&self, id: Tag, degraded: bool, items: Vec<T>) -> Option<String> {
        if items.is_empty() {
            return None;
        }
        let ticket = Ticket { replica: self.replica, id, issued: self.clock.now(), degraded, items };
        let mut bytes = rmp_serde::to_vec(&ticket).ok()?;
        bytes.extend(self.seal(&bytes));
        Some(VERSION.to_owned() + &URL_SAFE_NO_PAD.encode(bytes))
    }

    pub(super) fn redeem<T: Item>(&self, text: Option<&[u8]>) -> Option<Ticket<T>> {
        let bytes = text.and_then(|text| URL_SAFE_NO_PAD.decode(text.strip_prefix(VERSION.as_bytes())?).ok());
        let parts = bytes.as_ref().and_then(|bytes| bytes.split_last_chunk());
        let intact = parts.filter(|(content, seal)| self.seal(content) == **seal);
        let ticket: Option<Ticket<T>> = intact.and_then(|(content, _)| rmp_serde::from_slice(content).ok());
        let ticket = ticket.filter(|ticket| is_tag(ticket.id) && ticket.items.iter().all(T::is_sound));
        match &ticket {
            None => self.gaps.report(Gap::UnreadableReport, b""),
            Some(ticket) if ticket.replica != self.replica && !self.store.has_redis() => {
                self.gaps.report(Gap::ForeignReport, b"");
            }
            Some(_) => {}
        }
        ticket
    }

    fn seal(&self, content: &[u8]) -> [u8; 8] {
        self.keys.start().push("ticket").push(content).finish().0.to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;
    use crate::engine::release::Leased;
    use crate::limit::{Algorithm, Period, Quota};
    use crate::policy::{Cost, Policy};
    use crate::store::{Key, Placement, Store, StoreSettings};
    use crate::telemetry::Metrics;

    #[tokio::test]
    async fn a_sealed_ticket_with_numbers_out_of_range_is_not_redeemed() {
        let (clock, metrics) = (Clock::system(), Metrics::default());
        let store = Store::open(StoreSettings::default(), clock.clone(), &metrics).await.unwrap();
        let engine = Engine::new(Policy::default(), store, None, clock, &metrics).unwrap();
        let is_redeemed = |id, item| {
            let text = engine.issue(id, false, vec![item]).unwrap();
            engine.redeem::<Leased>(Some(text.as_bytes())).is_some()
        };
        let (key, placement) = (Key(1, 2), Placement::default());
        let slot = |ttl| Leased::Slot { key, placement, ttl };
        let debt = |length, segments| {
            let quota =
                Quota { limit: 1, period: Period::Every(length), algorithm: Algorithm::SlidingWindow { segments } };
            Leased::Debt { key, placement, quota, cost: Cost::Fixed(1) }
        };
        assert!(is_redeemed(1, slot(1)) && is_redeemed(1, debt(1, 1)));
        for (id, item) in
            [(u64::MAX, slot(1)), (1, slot(u64::MAX)), (1, debt(0, 1)), (1, debt(u64::MAX, 1)), (1, debt(1, 0))]
        {
            assert!(!is_redeemed(id, item));
        }
    }
}
