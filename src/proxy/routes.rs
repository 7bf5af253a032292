//! The routes of a configuration that edgeward writes whole.

use std::collections::BTreeSet;

use super::filters::MAX_BODY;
use super::places::{self, Effect, Route};
use super::text::{TYPES, comment, indent, quote};
use super::{Needs, Wiring, paths};
use crate::policy::LABELS_IN_DOUBT;

const IN_DOUBT: &str = r"A path with a NUL, or a segment that servers may drop or take for `..`, could lead anywhere, as
/auth/x/..;/login does. It meets every defence and label but those that lift limits. \C is any byte.";
const OTHERS: &str =
    "Any other path gets all that is meant for it from the first route that it fits. A label that lifts
limits needs the path as written. The rest take any letter case, a .suffix, trailing blanks and ;parameters.";

pub struct Routes {
    /// Without the last, which takes everything else.
    pub text: String,
    pub has_large_regex: bool,
}

pub fn build(needs: &Needs<'_>, wiring: &Wiring, websockets: &[String]) -> Result<Routes, String> {
    let (routes, lifting) = (places::routes(needs, wiring, websockets)?, needs.lifting_labels());
    let mut text = String::new();
    for (index, route) in routes.iter().enumerate() {
        text.extend([IN_DOUBT, OTHERS].get(index).map(|it| comment(it)));
        if route.effects.iter().any(|effect| matches!(effect, Effect::Lifts(_))) {
            text += "# Whoever reaches this route escapes limits: keep it off a public listener.\n";
        }
        text += &matcher(&route.regexes);
        text += &labels(route, &lifting);
        text += &match (route.effects.contains(&Effect::Defended), route.effects.contains(&Effect::WebSockets)) {
            (true, _) if index == 0 => indent(2, &defences(needs)),
            (true, _) => "  route: *defended_route\n  typed_per_filter_config: *defended_filters\n".into(),
            (false, true) => "  route: {cluster: app, upgrade_configs: [{upgrade_type: websocket}]}\n".into(),
            (false, false) => "  route: {cluster: app}\n".into(),
        };
    }
    let mut regexes = routes.iter().flat_map(|route| &route.regexes);
    Ok(Routes { text, has_large_regex: regexes.any(|regex| paths::may_be_large(&(regex.clone() + paths::ANY_QUERY))) })
}

fn matcher(regexes: &[String]) -> String {
    let regex = |regex: &str| format!("safe_regex: {{regex: {}}}", quote(regex));
    let header = |it: &String| {
        format!("    - {{name: \":path\", string_match: {{{}}}}}\n", regex(&(it.clone() + paths::ANY_QUERY)))
    };
    match regexes {
        [] => String::new(),
        [only] => format!("- match: {{{}}}\n", regex(only)),
        [first, others @ ..] => {
            let headers: String = others.iter().map(header).collect();
            format!("- match: # where paths overlap\n    {}\n    headers:\n{headers}", regex(first))
        }
    }
}

fn labels(route: &Route<'_>, lifting: &BTreeSet<String>) -> String {
    let mut names = BTreeSet::new();
    for effect in &route.effects {
        let (Effect::Restricts(name) | Effect::Lifts(name)) = *effect else { continue };
        names.insert(name);
        // The label both brings and lifts rules, and this spelling has earned only the first.
        if lifting.contains(name) && !route.effects.contains(&Effect::Lifts(name)) {
            names.insert(LABELS_IN_DOUBT);
        }
    }
    let names = Vec::from_iter(names).join(",");
    let metadata = format!("  metadata: {{filter_metadata: {{edgeward: {{label: {}}}}}}}\n", quote(&names));
    if names.is_empty() { String::new() } else { metadata }
}

fn defences(needs: &Needs<'_>) -> String {
    let mut text = format!(
        r#"# No upgrades where ext_authz runs: they are checked without a body.
route: &defended_route {{cluster: app, flush_timeout: 5s}} # a stalled reader cannot hold back the outcome
typed_per_filter_config: &defended_filters
  envoy.filters.http.buffer:
    "@type": {TYPES}.extensions.filters.http.buffer.v3.BufferPerRoute
    buffer: {{max_request_bytes: {MAX_BODY}}}
  envoy.filters.http.ext_authz:
    "@type": {TYPES}.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
    check_settings: {{context_extensions: {{domain: {}}}}}
"#,
        quote(&needs.domain.name)
    );
    if needs.cookies {
        text +=
            &format!("  envoy.filters.http.lua: {{\"@type\": {TYPES}.config.route.v3.FilterConfig, config: {{}}}}\n");
    }
    text
}
