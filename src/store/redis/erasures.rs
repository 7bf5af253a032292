//! Tells every replica of an operator's unlock or reset, since each also keeps counts in its own memory.
//!
//! An erasure is a field of the roster for half a minute, so it travels with the roll calls.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::{broadcast, oneshot, watch};

use crate::store::Key;

/// More than the HTTP port's connections can post between two roll calls.
const UNREAD: usize = 1 << 14;

pub struct Erasures {
    outbox: Mutex<Vec<Posting>>,
    posted: watch::Sender<()>,
    seen: Mutex<HashSet<String>>,
    erased: broadcast::Sender<Key>,
}

pub struct Posting {
    pub fields: Vec<String>,
    pub delivered: oneshot::Sender<()>,
}

impl Default for Erasures {
    fn default() -> Self {
        let (posted, erased) = (watch::Sender::new(()), broadcast::Sender::new(UNREAD));
        Self { outbox: Mutex::default(), posted, seen: Mutex::default(), erased }
    }
}

fn key_in(field: &str) -> Option<Key> {
    let mut halves = field.split(':').skip(1).map(|half| u64::from_str_radix(half, 16).ok());
    Some(Key(halves.next()??, halves.next()??))
}

impl Erasures {
    /// Gives a value once Redis has them. Dropping the receiver before then calls them off.
    pub fn post(&self, keys: impl Iterator<Item = Key>) -> oneshot::Receiver<()> {
        let (delivered, receiver) = oneshot::channel();
        let field = |Key(high, low)| format!("erase:{high:x}:{low:x}:{:x}", rand::random::<u64>());
        let mut outbox = self.outbox.lock();
        outbox.retain(|posting| !posting.delivered.is_closed());
        outbox.push(Posting { fields: keys.map(field).collect(), delivered });
        self.posted.send_replace(());
        receiver
    }

    /// Changes with each posting, which should not wait for the next roll call.
    pub fn postings(&self) -> watch::Receiver<()> {
        self.posted.subscribe()
    }

    pub fn take_postings(&self) -> Vec<Posting> {
        self.outbox.lock().drain(..).filter(|posting| !posting.delivered.is_closed()).collect()
    }

    /// `fields` are all that the roster holds now.
    pub fn receive(&self, fields: Vec<String>) {
        let mut seen = self.seen.lock();
        let new = fields.iter().filter(|field| !seen.contains(*field));
        new.filter_map(|field| key_in(field)).for_each(|key| _ = self.erased.send(key));
        *seen = fields.into_iter().collect();
    }

    /// Those of the last half minute.
    pub fn recent(&self) -> Vec<Key> {
        self.seen.lock().iter().filter_map(|field| key_in(field)).collect()
    }

    /// Calls `erase` with each key that any replica erases from now on, for as long as this lasts.
    pub fn follow(&self, erase: impl Fn(Key) + Send + 'static) {
        let mut erased = self.erased.subscribe();
        tokio::spawn(async move {
            loop {
                match erased.recv().await {
                    Ok(key) => erase(key),
                    Err(broadcast::error::RecvError::Lagged(missed)) => {
                        tracing::warn!(missed, "too many unlocks and resets at once: repeat the latest");
                    }
                    Err(broadcast::error::RecvError::Closed) => return,
                }
            }
        });
    }
}
