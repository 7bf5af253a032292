//! The bearer token of the admin API.

use std::str::FromStr;

const SHORTEST: usize = 16;

/// Only the hash is kept, and hashes are compared in constant time whatever the length of a guess.
#[derive(Clone)]
pub struct AdminToken(blake3::Hash);

impl FromStr for AdminToken {
    type Err = anyhow::Error;

    /// A Secret made with `echo` ends in a line break, which no header could carry.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let token = text.trim();
        anyhow::ensure!(
            token.len() >= SHORTEST && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "EDGEWARD_ADMIN_TOKEN needs {SHORTEST} or more ASCII characters and no space: use `openssl rand -hex 24`"
        );
        Ok(Self(blake3::hash(token.as_bytes())))
    }
}

impl AdminToken {
    pub fn is_in(&self, authorization: &[u8]) -> bool {
        let parts = authorization.split_at_checked("bearer ".len());
        parts.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ") && blake3::hash(token.trim_ascii()) == self.0
        })
    }
}
