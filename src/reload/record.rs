//! Which policy is in force, and what last went wrong in loading one.

use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::policy::SourceFile;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadRecord {
    pub source: String,
    /// The same on replicas that run the same text. Nothing until the first rules have come.
    pub fingerprint: Option<String>,
    pub loaded_at: Option<Millis>,
    /// The latest policy is faulty, and an earlier one is in force.
    pub stale: bool,
    pub last_error: Option<LoadError>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadError {
    pub at: Millis,
    pub message: String,
}

impl LoadRecord {
    pub(super) fn of(source: String) -> Self {
        Self { source, ..Self::default() }
    }

    pub(super) fn loaded(&mut self, files: &[SourceFile], now: Millis) {
        let mut hasher = blake3::Hasher::new();
        files.iter().for_each(|file| _ = hasher.update(file.text.as_bytes()));
        self.fingerprint = Some(hasher.finalize().to_hex()[..12].into());
        (self.loaded_at, self.stale) = (Some(now), false);
    }

    pub(super) fn failed(&mut self, message: &str, now: Millis) {
        (self.last_error, self.stale) = (Some(LoadError { at: now, message: message.into() }), true);
    }
}
