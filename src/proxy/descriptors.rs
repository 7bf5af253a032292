//! The rate limit filter's `rate_limits`: the request, its outcome and its release.

use super::text::{TYPES, indent, quote};
use super::{Needs, Wiring};
use crate::policy::Origin;

/// The metadata that holds facts from cookies and response headers.
pub const FACTS: &str = "edgeward.facts";
pub const JWT: &str = "envoy.filters.http.jwt_authn";

/// Without a token the lookup fails, which is the only way for an expression to leave its entry out.
/// A missing header fails too, so it is looked at last.
const BEARER: &str = r">-
  {true: 'true'}[request.query.startsWith('access_token=') || request.query.contains('&access_token=')
  || request.headers['authorization'].matches('(?i)^bearer[ \t]')]";

pub fn all(needs: &Needs<'_>, wiring: &Wiring) -> String {
    let mut text = format!(
        "# Every request: the facts. The service picks the rules.\n- actions:\n{}",
        indent(2, &request(needs, wiring))
    );
    let at_the_end = |actions: String| format!("- apply_on_stream_done: true\n  actions:\n{}", indent(2, &actions));
    if !needs.defended.is_empty() {
        text += "# Only where ext_authz returned an attempt: how it ended.\n";
        text += &at_the_end(outcome(needs));
    }
    if needs.releases {
        text += "# Only where the service returned a lease: the stream has closed.\n";
        text += &at_the_end(release(needs));
    }
    text
}

fn request(needs: &Needs<'_>, wiring: &Wiring) -> String {
    let mut text = kind("request");
    text += r#"- remote_address: {}
- request_headers: {descriptor_key: method, header_name: ":method"}
- request_headers: {descriptor_key: path, header_name: ":path"}
"#;
    if needs.uses("host") {
        text += "- request_headers: {descriptor_key: host, header_name: \":authority\", skip_if_absent: true}\n";
    }
    if needs.uses("upgrade") {
        text += &header("upgrade", "upgrade");
    }
    if needs.source_of("accept").is_none() {
        text += "# So that a browser gets a page.\n";
        text += &header("accept", "accept");
    }
    if !needs.layers.allow_origins.is_empty() && needs.source_of("origin").is_none() {
        text += "# So that a page from `allow_origins` can read its refusal.\n";
        text += &header("origin", "origin");
    }
    if needs.uses("label") {
        text += &metadata("label", "edgeward", &["label"]);
        text += "    source: ROUTE_ENTRY\n";
    }
    for source in &needs.layers.facts {
        let (fact, name) = (source.fact.as_str(), source.name.as_str());
        text += &match source.origin {
            Origin::Claim => metadata(fact, JWT, &[&wiring.payload_key, name]),
            Origin::Header => header(fact, name),
            Origin::Cookie => metadata(fact, FACTS, &[fact]),
            Origin::Query => format!(
                "- query_parameters: {{descriptor_key: {}, query_parameter_name: {}, skip_if_absent: true}}\n",
                quote(fact),
                quote(name)
            ),
            Origin::ResponseHeader => continue,
        };
    }
    if needs.reads_tokens() {
        for (fact, claim) in [("subject", "sub"), ("issuer", "iss")] {
            if needs.source_of(fact).is_none() {
                text += &metadata(fact, JWT, &[&wiring.payload_key, claim]);
            }
        }
    }
    if needs.reads_tokens() || needs.uses("bearer") {
        text += "# That a token was sent, never its value. Without one the lookup fails, and the entry is left out.\n";
        text += &expression("bearer", BEARER);
    }
    text
}

fn outcome(needs: &Needs<'_>) -> String {
    let mut text = kind("outcome") + &ticket("attempt", "ext_authz");
    text += &expression("status", "response.code");
    text += &expression("details", "response.code_details");
    for (entry, is_needed) in [("location", needs.location), ("cookies", needs.cookies), ("result", true)] {
        if is_needed {
            text += &metadata(entry, "edgeward", &[entry]);
        }
    }
    text
}

fn release(needs: &Needs<'_>) -> String {
    let facts = needs.facts_from(Origin::ResponseHeader).map(|source| metadata(&source.fact, FACTS, &[&source.fact]));
    kind("release") + &ticket("lease", "ratelimit") + &facts.collect::<String>()
}

fn kind(name: &str) -> String {
    format!("- generic_key: {{descriptor_key: edgeward, descriptor_value: {name}}}\n")
}

/// Not optional: without it there is no descriptor, and so no call.
fn ticket(key: &str, filter: &str) -> String {
    format!(
        "- metadata:
    descriptor_key: {key}
    metadata_key: {{key: envoy.filters.http.{filter}, path: [{{key: {key}}}]}}\n"
    )
}

fn header(fact: &str, name: &str) -> String {
    let (fact, name) = (quote(fact), quote(name));
    format!("- request_headers: {{descriptor_key: {fact}, header_name: {name}, skip_if_absent: true}}\n")
}

fn metadata(fact: &str, namespace: &str, path: &[&str]) -> String {
    let path: Vec<_> = path.iter().map(|key| format!("{{key: {}}}", quote(key))).collect();
    let (fact, path) = (quote(fact), path.join(", "));
    format!(
        "- metadata:
    descriptor_key: {fact}
    skip_if_absent: true
    metadata_key: {{key: {namespace}, path: [{path}]}}\n"
    )
}

fn expression(key: &str, text: &str) -> String {
    let text = indent(6, &format!("text: {text}"));
    format!(
        r#"- extension:
    name: envoy.rate_limit_descriptors.expr
    typed_config:
      "@type": {TYPES}.extensions.rate_limit_descriptors.expr.v3.Descriptor
      descriptor_key: {key}
{text}      skip_if_error: true
"#
    )
}
