//! The HTTP filters, and the connection manager's settings that go with them.

use super::descriptors::{self, FACTS};
use super::paths;
use super::text::{TYPES, indent, quote, quote_all, seconds};
use super::{Jwks, Needs, Tokens, Wiring};
use crate::engine::CHECK_TIMEOUT;
use crate::policy::Origin;

pub const MAX_BODY: usize = 16384;

pub struct Filter {
    /// What follows `envoy.filters.http.` in its usual name.
    pub name: &'static str,
    purpose: &'static str,
    config: String,
    /// It runs on the defended paths alone.
    pub is_defence: bool,
}

impl Filter {
    fn new(name: &'static str, purpose: &'static str, message: &str, fields: &str) -> Self {
        let config = format!("\"@type\": {TYPES}.extensions.filters.http.{message}\n{fields}");
        Self { name, purpose, config, is_defence: false }
    }

    fn defence(self) -> Self {
        Self { is_defence: true, ..self }
    }

    /// For a configuration whose routes switch the defences on.
    pub fn for_own_routes(&self) -> String {
        let Self { name, purpose, config, .. } = self;
        let disabled = if self.is_defence { "disabled: true # the defended routes switch it on\n" } else { "" };
        format!("name: envoy.filters.http.{name} # {purpose}\n{disabled}typed_config:\n{}", indent(2, config))
    }

    /// A mesh owns the routes, so a defence looks at the path itself. Its own name keeps the mesh's
    /// settings for a filter of the same kind from applying to it.
    pub fn for_mesh(&self, needs: &Needs<'_>) -> String {
        let Self { name, purpose, config, .. } = self;
        let config = if self.is_defence { only_where_defended(name, config, needs) } else { config.clone() };
        format!("name: edgeward.{name} # {purpose}\ntyped_config:\n{}", indent(2, &config))
    }
}

fn only_where_defended(name: &str, config: &str, needs: &Needs<'_>) -> String {
    let path_matches = |regex: &str| {
        format!(
            r#"single_predicate:
  input:
    name: path
    typed_config: {{"@type": {TYPES}.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: ":path"}}
  value_match: {{safe_regex: {{google_re2: {{}}, regex: {}}}}}"#,
            quote(regex)
        )
    };
    let defended: Vec<_> = needs.defended_paths().into_iter().map(paths::in_mesh).collect();
    let (is_ascii, is_defended) = (indent(12, &path_matches("[ -~]*")), indent(14, &path_matches(&defended.join("|"))));
    let (config, is_ascii) = (indent(4, config), is_ascii.trim_start());
    format!(
        r#""@type": {TYPES}.extensions.common.matching.v3.ExtensionWithMatcher
extension_config:
  name: envoy.filters.http.{name}
  typed_config:
{config}xds_matcher: # skipped unless the path is defended, or has bytes that a regex might misread
  matcher_list:
    matchers:
    - predicate:
        and_matcher:
          predicate:
          - {is_ascii}          - not_matcher:
{is_defended}      on_match:
        action:
          name: skip
          typed_config: {{"@type": {TYPES}.extensions.filters.common.matcher.action.v3.SkipFilter}}
"#
    )
}

/// In their order, without the router. A mesh brings its own JWT filter, and gives no `tokens`.
pub fn chain(needs: &Needs<'_>, wiring: &Wiring, tokens: Option<&Tokens>) -> Vec<Filter> {
    let defends = !needs.defended.is_empty();
    let filters = [
        defends.then(buffer),
        tokens.map(|tokens| jwt_authn(tokens, &wiring.payload_key)),
        request_cookies(needs),
        Some(rate_limit(needs, wiring)),
        defends.then(|| ext_authz(wiring)),
        response_headers(needs),
        needs.cookies.then(cookie_names),
    ];
    filters.into_iter().flatten().collect()
}

fn buffer() -> Filter {
    let purpose = "a prompt 413; without it a large login body hangs";
    Filter::new("buffer", purpose, "buffer.v3.Buffer", &format!("max_request_bytes: {MAX_BODY}\n")).defence()
}

fn jwt_authn(tokens: &Tokens, payload_key: &str) -> Filter {
    let mut shared = format!("issuer: {}\nforward: true\n", quote(&tokens.issuer));
    if !tokens.audiences.is_empty() {
        shared += &format!("audiences: {}\n", quote_all(&tokens.audiences));
    }
    shared += &format!("payload_in_metadata: {}\n", quote(payload_key));
    shared += &match &tokens.jwks {
        Jwks::Inline(keys) => format!("local_jwks: {{inline_string: {}}}\n", quote(keys)),
        Jwks::Remote(url) => {
            let uri = quote(url.as_str());
            format!("remote_jwks: {{http_uri: {{uri: {uri}, cluster: jwks, timeout: 5s}}, async_fetch: {{}}}}\n")
        }
    };
    let shared = indent(4, &shared);
    let fields = format!(
        r#"providers:
  app:
    from_headers: [{{name: authorization, value_prefix: " "}}] # any spelling of Bearer
{shared}  app-query: # its own provider, so that a bad token here cannot void the header's
    from_params: [access_token]
{shared}rules:
# A bad token counts as anonymous; the application rejects it.
- match: {{prefix: /}}
  requires: {{requires_any: {{requirements: [{{provider_name: app}}, {{provider_name: app-query}}, {{allow_missing_or_failed: {{}}}}]}}}}
"#
    );
    Filter::new(
        "jwt_authn",
        "before the limits, or every caller is anonymous",
        "jwt_authn.v3.JwtAuthentication",
        &fields,
    )
}

fn copy_to_metadata(source: &str, name: &str, namespace: &str, key: &str) -> String {
    let (name, key) = (quote(name), quote(key));
    format!("- {source}: {name}\n  on_header_present: {{metadata_namespace: {namespace}, key: {key}, type: STRING}}\n")
}

fn request_cookies(needs: &Needs<'_>) -> Option<Filter> {
    let rules =
        needs.facts_from(Origin::Cookie).map(|source| copy_to_metadata("cookie", &source.name, FACTS, &source.fact));
    let fields = format!("request_rules:\n{}", Some(rules.collect::<String>()).filter(|rules| !rules.is_empty())?);
    Some(Filter::new("cookie_facts", "a descriptor cannot read a cookie", "header_to_metadata.v3.Config", &fields))
}

fn rate_limit(needs: &Needs<'_>, wiring: &Wiring) -> Filter {
    let (domain, timeout) = (quote(&needs.domain.name), seconds(needs.timeout));
    let fields = format!(
        "domain: {domain}
# Time for Redis and for the longest queue. It is also the deadline of the outcome and release calls.
timeout: {timeout}
failure_mode_deny: false
rate_limited_as_resource_exhausted: true
rate_limit_service:
  transport_api_version: V3
  grpc_service: {{envoy_grpc: {{cluster_name: edgeward}}}}
rate_limits:
{}",
        descriptors::all(needs, wiring)
    );
    Filter::new("ratelimit", "limits, ceilings and blocks", "ratelimit.v3.RateLimit", &fields)
}

fn ext_authz(wiring: &Wiring) -> Filter {
    let timeout = seconds(CHECK_TIMEOUT);
    let fields = format!(
        r#"transport_api_version: V3
grpc_service:
  envoy_grpc: {{cluster_name: edgeward}}
  timeout: {timeout}
  initial_metadata: [{{key: x-client-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}}]
failure_mode_allow: {}
status_on_error: {{code: ServiceUnavailable}}
# Envoy may still send a cut body; edgeward refuses it.
with_request_body: {{max_request_bytes: {MAX_BODY}, allow_partial_message: false, pack_as_bytes: true}}
encode_raw_headers: true # else an invalid byte in an account's name arrives as `!`
"#,
        wiring.fail_open
    );
    Filter::new("ext_authz", "logins and sign-ups", "ext_authz.v3.ExtAuthz", &fields).defence()
}

fn response_headers(needs: &Needs<'_>) -> Option<Filter> {
    let mut rules = String::new();
    if needs.location {
        rules += &copy_to_metadata("header", "location", "edgeward", "location");
    }
    for source in needs.facts_from(Origin::ResponseHeader) {
        rules += &copy_to_metadata("header", &source.name, FACTS, &source.fact);
    }
    if !needs.defended.is_empty() {
        rules += &(copy_to_metadata("header", "x-edgeward-result", "edgeward", "result") + "  remove: true\n");
    }
    let (purpose, fields) = ("a descriptor cannot read the response's headers", format!("response_rules:\n{rules}"));
    (!rules.is_empty()).then(|| Filter::new("header_to_metadata", purpose, "header_to_metadata.v3.Config", &fields))
}

fn cookie_names() -> Filter {
    let purpose = "header_to_metadata joins Set-Cookie headers with commas, which values hold too";
    let fields = format!("default_source_code:\n  inline_string: |\n{}", indent(4, include_str!("cookie_names.lua")));
    Filter::new("lua", purpose, "lua.v3.Lua", &fields).defence()
}

fn has_metadata(key: &str, value: &str) -> String {
    format!(
        "filter:
  metadata_filter:
    match_if_key_not_found: false
    matcher: {{filter: envoy.filters.http.ratelimit, path: [{{key: {key}}}], value: {{{value}: true}}}}\n"
    )
}

/// An item of `local_reply_config.mappers`.
pub fn block_mapper(needs: &Needs<'_>) -> Option<String> {
    let status = "status_code: 403 # for a block: a rate limit reply cannot choose its status\n";
    (!needs.layers.block.all().is_empty()).then(|| status.to_owned() + &has_metadata("blocked", "bool_match"))
}

/// The value of `access_log_options`, and an item of `access_log`.
pub fn heartbeats(needs: &Needs<'_>) -> Option<(String, String)> {
    let options = format!("{{access_log_flush_interval: {}}}", seconds(needs.heartbeat?));
    let logger = format!(
        r#"name: envoy.access_loggers.http_grpc # heartbeats for open leases
{}typed_config:
  "@type": {TYPES}.extensions.access_loggers.grpc.v3.HttpGrpcAccessLogConfig
  common_config: {{log_name: leases, transport_api_version: V3, grpc_service: {{envoy_grpc: {{cluster_name: edgeward}}}}}}
"#,
        has_metadata("lease", "present_match")
    );
    Some((options, logger))
}

/// Those two as fields of the connection manager.
pub fn manager_fields(needs: &Needs<'_>, logger: Option<String>) -> String {
    let item = super::text::item;
    let blocks = block_mapper(needs).map(|it| format!("local_reply_config:\n  mappers:\n{}", indent(2, &item(&it))));
    let (options, heartbeats) = heartbeats(needs).unzip();
    let options = options.map(|options| format!("access_log_options: {options}\n"));
    let loggers: String = heartbeats.iter().chain(&logger).map(|logger| item(logger)).collect();
    let loggers = (!loggers.is_empty()).then(|| format!("access_log:\n{loggers}"));
    blocks.into_iter().chain(options).chain(loggers).collect()
}
