//! The headers that tell a client where it stands.

use super::{Header, Standing};
use crate::clock::SECOND;
use crate::policy::HeaderStyle;

pub fn standing_headers(style: HeaderStyle, standing: &Standing) -> Vec<Header> {
    let (limit, remaining, reset) = (standing.quota.capacity(), standing.remaining, standing.reset.div_ceil(SECOND));
    match style {
        HeaderStyle::Separate => vec![
            ("ratelimit-limit".into(), limit.to_string()),
            ("ratelimit-remaining".into(), remaining.to_string()),
            ("ratelimit-reset".into(), reset.to_string()),
        ],
        HeaderStyle::Ietf => {
            let (name, window) = (&standing.name, standing.quota.period.length().div_ceil(SECOND));
            vec![
                ("ratelimit-policy".into(), format!("\"{name}\";q={};w={window}", standing.quota.limit)),
                ("ratelimit".into(), format!("\"{name}\";r={remaining};t={reset}")),
            ]
        }
        HeaderStyle::None => Vec::new(),
    }
}
