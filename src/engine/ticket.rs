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
use crate::limit::{Tag, tag_from};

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

    pub(super) fn redeem<T: DeserializeOwned>(&self, text: Option<&[u8]>) -> Option<Ticket<T>> {
        let bytes = text.and_then(|text| URL_SAFE_NO_PAD.decode(text.strip_prefix(VERSION.as_bytes())?).ok());
        let parts = bytes.as_ref().and_then(|bytes| bytes.split_last_chunk());
        let intact = parts.filter(|(content, seal)| self.seal(content) == **seal);
        let ticket: Option<Ticket<T>> = intact.and_then(|(content, _)| rmp_serde::from_slice(content).ok());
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
