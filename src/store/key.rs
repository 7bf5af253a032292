//! Keys: short, of one length, and free of anything that a caller wrote.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::limit::{Tag, tag_from};

/// Starts every key in Redis. The digit is the version of the format of keys and values.
pub const KEY_PREFIX: &str = "ew1:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u64, pub u64);

impl Key {
    pub fn tag(self) -> Tag {
        tag_from(self.0)
    }

    pub fn redis_name(self) -> String {
        let mut name = String::from(KEY_PREFIX);
        URL_SAFE_NO_PAD.encode_string((u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes(), &mut name);
        name
    }
}

/// Makes keys. With a secret, whoever reads Redis cannot test a guess at whose key one is.
#[derive(Clone)]
pub struct KeyMaker([u8; 32]);

impl KeyMaker {
    pub fn new(secret: Option<&str>) -> Self {
        Self(blake3::derive_key("edgeward keys 1", secret.unwrap_or_default().as_bytes()))
    }

    pub fn start(&self) -> KeyParts<'_> {
        KeyParts { secret: &self.0, parts: SmallVec::new() }
    }
}

#[derive(Clone)]
pub struct KeyParts<'a> {
    secret: &'a [u8; 32],
    parts: SmallVec<[u8; 128]>,
}

impl KeyParts<'_> {
    /// Each part carries its length, so no two lists of parts give the same bytes.
    pub fn push(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        match u8::try_from(part.len()) {
            Ok(length) if length < u8::MAX => self.parts.push(length),
            _ => {
                self.parts.push(u8::MAX);
                self.parts.extend_from_slice(&(part.len() as u64).to_le_bytes());
            }
        }
        self.parts.extend_from_slice(part);
        self
    }

    pub fn finish(&self) -> Key {
        let hash = blake3::keyed_hash(self.secret, &self.parts);
        let (words, _) = hash.as_bytes().as_chunks();
        Key(u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_do_not_run_together() {
        let maker = KeyMaker::new(None);
        assert_ne!(maker.start().push("x_b_y").push("z").finish(), maker.start().push("x").push("b_y_z").finish());
        assert_ne!(maker.start().push("a").push("").finish(), maker.start().push("").push("a").finish());
    }

    #[test]
    fn a_name_is_short_and_depends_on_the_secret() {
        let name = |secret| KeyMaker::new(secret).start().push("a".repeat(60_000)).finish().redis_name();
        assert_eq!(name(None).len(), 26);
        assert_ne!(name(None), name(Some("secret")));
    }
}
