//! ALTCHA proofs of work. A challenge is signed, so nothing is stored until its proof is used.

use std::collections::BTreeMap;

use altcha::{CreateChallengeOptions, Payload, VerifySolutionOptions};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::Engine;
use crate::clock::{Clock, MINUTE, Millis, SECOND};

const LIFETIME: Millis = 10 * MINUTE;
/// A used proof is remembered past its expiry, which allows for replicas' clocks.
pub const REMEMBERED_FOR: Millis = 2 * LIFETIME;
/// PBKDF2 rounds for one key. The service derives one to make a challenge, and none to verify it.
const ROUNDS: u32 = 500;
const MAX_PROOF_BYTES: usize = 4_096;

pub struct Prover {
    configured: Option<String>,
    /// For a lone replica, or until Redis has been reached.
    own: String,
}

impl Prover {
    pub fn new(secret: Option<&str>) -> Self {
        Self { configured: secret.map(String::from), own: format!("{:032x}", rand::random::<u128>()) }
    }
}

impl Engine {
    /// One to sign the challenge, and one to sign its answer.
    fn proof_secrets(&self) -> [String; 2] {
        let common = self.store.common_secret();
        let secret = self.prover.configured.as_ref().or(common.as_deref()).unwrap_or(&self.prover.own);
        ["edgeward challenge 1", "edgeward solution 1"]
            .map(|purpose| STANDARD.encode(blake3::derive_key(purpose, secret.as_bytes())))
    }

    pub(super) fn new_challenge(&self, difficulty: u32) -> Option<String> {
        let [signing, answering] = self.proof_secrets();
        // The library compares the expiry with the system's clock.
        let expires = (Clock::system().now() + LIFETIME) / SECOND;
        let challenge = altcha::create_challenge(CreateChallengeOptions {
            cost: ROUNDS,
            counter: Some(rand::random_range(0..difficulty)),
            data: Some(BTreeMap::from([("difficulty".to_owned(), difficulty.into())])),
            expires_at: Some(expires as i64),
            hmac_signature_secret: Some(signing),
            hmac_key_signature_secret: Some(answering),
            ..CreateChallengeOptions::default()
        });
        serde_json::to_string(&challenge.ok()?).ok()
    }

    /// The nonce that names a proof, if it is good and was at least this hard.
    pub(super) fn verify_proof(&self, proof: &[u8], difficulty: u32) -> Option<String> {
        let json = STANDARD.decode(Some(proof.trim_ascii()).filter(|proof| proof.len() <= MAX_PROOF_BYTES)?).ok()?;
        let Payload { challenge, solution } = serde_json::from_slice(&json).ok()?;
        let [signing, answering] = self.proof_secrets();
        let options = VerifySolutionOptions::new(&challenge, &solution, signing);
        let result =
            altcha::verify_solution(VerifySolutionOptions { hmac_key_signature_secret: Some(answering), ..options });
        let solved = challenge.parameters.data.as_ref()?.get("difficulty")?.as_u64()?;
        (result.ok()?.verified && solved >= difficulty.into()).then_some(challenge.parameters.nonce)
    }
}
