//! From a policy to the proxy configuration that enforces it, and the check of one written by hand.
//!
//! The output is built as text, so that it can carry comments. Whatever comes from a policy or a flag
//! goes through `text::quote`, and into a regex only through `paths`. None of it goes into Lua or CEL.

mod access_log;
pub mod audit;
pub mod bootstrap;
mod clusters;
mod descriptors;
mod filters;
pub mod gateway;
pub mod istio;
mod needs;
mod paths;
mod places;
mod routes;
mod settings;
mod text;

pub use self::needs::Needs;
pub use self::settings::{Endpoint, Jwks, Label, Tokens, Wiring};

const MANAGER: &str = "envoy.filters.network.http_connection_manager";

/// The comment that each output begins with.
fn heading(command: &str, requirement: &str, needs: &Needs<'_>, wiring: &Wiring) -> String {
    let domain = text::quote(&needs.domain.name);
    let mut lines = format!("Printed by `edgeward {command}` for the domain {domain}. {requirement}\n");
    lines += "Print it again after a change of more than numbers: the service warns when a reload needs that.\n";
    lines.extend(needs.warnings(wiring).iter().map(|warning| format!("Warning: {warning}.\n")));
    text::comment(&lines)
}
