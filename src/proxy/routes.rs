//! The routes of a configuration that edgeward writes whole.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::filters::MAX_BODY;
use super::paths::{self, Subject};
use super::text::{TYPES, indent, quote};
use super::{Label, Needs, Wiring};
use crate::policy::PathPattern;

pub struct Routes {
    /// Without the last, which takes everything else.
    pub text: String,
    pub has_large_regex: bool,
}

/// A path from `--label`, or without a label from `--websocket`.
struct Marked<'a> {
    path: PathPattern,
    label: Option<&'a str>,
    lifts_rules: bool,
}

pub fn build(needs: &Needs<'_>, wiring: &Wiring, websockets: &[String]) -> Result<Routes, String> {
    let lifting = needs.lifting_labels();
    let is_named = |label: &&Label| needs.layers.labels.contains(label.name.as_bytes()) || needs.counts_by_label();
    let places = wiring.labels.iter().filter(is_named).map(|label| (&label.place, Some(label.name.as_str())));
    let mut marked = Vec::new();
    for (place, label) in places.chain(websockets.iter().map(|place| (place, None))) {
        let lifts_rules = label.is_some_and(|label| lifting.contains(label));
        marked.push(Marked { path: PathPattern::parse(place, false)?, label, lifts_rules });
    }
    // Envoy takes the first route that matches, so a route has the labels of all that surround it.
    let around = |path: &PathPattern| marked.iter().filter(|other| other.path.covers(path)).collect::<Vec<_>>();
    let labels = |path: &PathPattern, is_strict: bool| {
        let held = around(path).into_iter().filter(|other| is_strict || !other.lifts_rules);
        let names = Vec::from_iter(held.filter_map(|other| other.label).collect::<BTreeSet<_>>()).join(",");
        let metadata = format!("  metadata: {{filter_metadata: {{edgeward: {{label: {}}}}}}}\n", quote(&names));
        if names.is_empty() { String::new() } else { metadata }
    };

    let mut routes = Routes { text: String::new(), has_large_regex: false };
    for (index, path) in needs.defended_paths().into_iter().enumerate() {
        if index == 0 {
            routes.text += "# The defended paths, in every spelling that edgeward matches. Normalisation has dealt with\n\
                # slashes, dot segments and needless escapes, but `;` can still hide a detour: /auth/x/..;/login.\n\
                # \\C is any byte. No upgrades here: they are checked without a body.\n";
        }
        routes.open(&paths::loose(path, Subject::Route));
        routes.text += &labels(path, false);
        routes.text += &match index {
            0 => indent(2, &defences(needs)),
            _ => "  route: *defended_route\n  typed_per_filter_config: *defended_filters\n".into(),
        };
    }

    let mut narrowest_first: Vec<_> = marked.iter().collect();
    narrowest_first.sort_by_cached_key(|route| (Reverse(around(&route.path).len()), !route.lifts_rules));
    if !marked.is_empty() {
        routes.text += "# A label that adds a limit is matched loosely, and one that lifts limits strictly.\n";
    }
    let mut written = BTreeSet::new();
    for Marked { path, lifts_rules, .. } in narrowest_first {
        let regex = if *lifts_rules { paths::strict(path) } else { paths::loose(path, Subject::Route) };
        if !written.insert(regex.clone()) {
            continue;
        }
        if *lifts_rules {
            routes.text += "# Whoever reaches this route escapes limits: keep it off a public listener.\n";
        }
        routes.open(&regex);
        routes.text += &labels(path, *lifts_rules);
        routes.text += match around(path).iter().any(|other| other.label.is_none()) {
            true => "  route: {cluster: app, upgrade_configs: [{upgrade_type: websocket}]}\n",
            false => "  route: {cluster: app}\n",
        };
    }
    Ok(routes)
}

impl Routes {
    fn open(&mut self, regex: &str) {
        self.has_large_regex |= paths::may_be_large(regex);
        self.text += &format!("- match: {{safe_regex: {{regex: {}}}}}\n", quote(regex));
    }
}

fn defences(needs: &Needs<'_>) -> String {
    let mut text = format!(
        r#"route: &defended_route {{cluster: app, flush_timeout: 5s}} # a stalled reader cannot hold back the outcome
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
