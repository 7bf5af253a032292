//! Tokens that `envoy/envoy.yaml` verifies.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use serde_json::{Value, json};

const KEY: &[u8] = b"lab-only-key-0123456789abcdef0123456789";

pub fn for_user(name: &str) -> String {
    with_claims(json!({"sub": format!("id-of-{name}"), "unique_name": name}))
}

pub fn with_claims(claims: Value) -> String {
    signed_by(KEY, claims)
}

pub fn signed_by(key: &[u8], mut claims: Value) -> String {
    claims["iss"] = "lab".into();
    let parts = [json!({"alg": "HS256", "typ": "JWT"}), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}
