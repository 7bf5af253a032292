//! Reading a bootstrap or a config dump, and working out what Envoy would do with a path.

use std::cell::RefCell;
use std::collections::HashMap;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use crate::policy::{Kind, Node, Parsed, parse_documents};
use crate::proxy::paths::ANY_QUERY;

/// YAML or JSON. Field names are in snake case, however they were written.
pub fn parse(text: &str) -> Parsed<Vec<Value>> {
    Ok(parse_documents(text, |_| false)?.0.iter().map(value_of).collect())
}

fn value_of(node: &Node) -> Value {
    match &node.kind {
        Kind::Scalar { .. } if node.is_null() => Value::Null,
        Kind::Scalar { text, plain: true } => serde_json::from_str(text).unwrap_or_else(|_| Value::from(&**text)),
        Kind::Scalar { text, .. } => Value::from(&**text),
        Kind::List(items) => items.iter().map(value_of).collect(),
        Kind::Map(entries) => {
            entries.iter().map(|(key, value)| (snake_case(key.scalar().unwrap_or_default()), value_of(value))).collect()
        }
    }
}

fn snake_case(key: &str) -> String {
    if !key.chars().all(|c| c.is_ascii_alphanumeric()) {
        return key.into();
    }
    key.chars()
        .flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]))
        .collect()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Every map that has this key, but for listeners that are not in service.
pub fn having<'a>(value: &'a Value, key: &str) -> Vec<&'a Value> {
    match value {
        Value::Object(map) if map.contains_key(key) => vec![value],
        Value::Object(map) => {
            let is_live = |name: &str| !matches!(name, "draining_state" | "warming_state" | "error_state");
            map.iter().filter(|(name, _)| is_live(name)).flat_map(|(_, inner)| having(inner, key)).collect()
        }
        _ => items(value).iter().flat_map(|inner| having(inner, key)).collect(),
    }
}

/// A filter's own settings, within any matcher or `TypedStruct`, if its type ends in `message`.
pub fn settings<'a>(filter: &'a Value, message: &str) -> Option<&'a Value> {
    let config = &filter["typed_config"];
    let config = config.get("extension_config").map_or(config, |inner| &inner["typed_config"]);
    let (kind, fields) = config.get("type_url").map_or((&config["@type"], config), |kind| (kind, &config["value"]));
    text(kind).ends_with(message).then_some(fields)
}

/// Keeps each regex that it has compiled.
#[derive(Default)]
pub struct Matcher(RefCell<HashMap<String, Option<Regex>>>);

impl Matcher {
    fn regex(&self, regex: &Value, subject: &str) -> bool {
        let mut known = self.0.borrow_mut();
        let compiled = known.entry(text(&regex["regex"]).into()).or_insert_with_key(|source| {
            RegexBuilder::new(&format!("^(?:{})$", source.replace(r"\C", "(?s:.)"))).unicode(false).build().ok()
        });
        compiled.as_ref().is_some_and(|regex| regex.is_match(subject.as_bytes()))
    }

    /// A route's match, or a `StringMatcher`. `None` for a kind that this cannot judge.
    fn string(&self, matcher: &Value, subject: &str) -> Option<bool> {
        if let Some(regex) = matcher.get("safe_regex") {
            return Some(self.regex(regex, subject));
        }
        let ignores_case = matcher["case_sensitive"] == false || matcher["ignore_case"] == true;
        let fold = |text: &str| if ignores_case { text.to_ascii_lowercase() } else { text.into() };
        let subject = fold(subject);
        matcher.as_object()?.iter().find_map(|(kind, value)| {
            let rest = subject.strip_prefix(&fold(text(value)));
            match kind.as_str() {
                "prefix" => Some(rest.is_some()),
                "path" | "exact" | "exact_match" => Some(rest == Some("")),
                "path_separated_prefix" => Some(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))),
                _ => None,
            }
        })
    }

    /// The routes that the request could take. A caller chooses its headers and query, so a route that
    /// asks for some is one of them, and so is the next.
    pub fn routes<'a>(&self, host: &'a Value, method: &str, path: &str) -> Vec<&'a Value> {
        let mut routes = Vec::new();
        for route in items(&host["routes"]) {
            let matcher = &route["match"];
            let header = |header: &Value| {
                let wanted = header.get("string_match").unwrap_or(header);
                let subject = match text(&header["name"]) {
                    ":method" => method,
                    ":path" if text(&wanted["safe_regex"]["regex"]).ends_with(ANY_QUERY) => path,
                    _ => return None,
                };
                Some(self.string(wanted, subject)? != (header["invert_match"] == true))
            };
            let mut verdicts: Vec<_> = items(&matcher["headers"]).iter().map(header).collect();
            verdicts.push(if matcher.get("connect_matcher").is_some() {
                Some(false)
            } else {
                self.string(matcher, path)
            });
            if verdicts.contains(&Some(false)) {
                continue;
            }
            routes.push(route);
            let others = ["query_parameters", "grpc", "runtime_fraction", "dynamic_metadata", "tls_context"];
            if !verdicts.contains(&None) && others.iter().all(|key| matcher.get(key).is_none()) {
                break;
            }
        }
        routes
    }

    /// Whether a matcher around the filter could skip it for this path.
    pub fn skips(&self, filter: &Value, path: &str) -> bool {
        items(&filter["typed_config"]["xds_matcher"]["matcher_list"]["matchers"]).iter().any(|matcher| {
            text(&matcher["on_match"]["action"]["typed_config"]["@type"]).ends_with("SkipFilter")
                && self.holds(&matcher["predicate"], path) != Some(false)
        })
    }

    fn holds(&self, predicate: &Value, path: &str) -> Option<bool> {
        if let Some(inner) = predicate.get("not_matcher") {
            return self.holds(inner, path).map(|holds| !holds);
        }
        for (key, decisive) in [("and_matcher", false), ("or_matcher", true)] {
            if let Some(list) = predicate.get(key) {
                let verdicts: Vec<_> = items(&list["predicate"]).iter().map(|inner| self.holds(inner, path)).collect();
                let otherwise = (!verdicts.contains(&None)).then_some(!decisive);
                return if verdicts.contains(&Some(decisive)) { Some(decisive) } else { otherwise };
            }
        }
        let single = &predicate["single_predicate"];
        self.string(&single["value_match"], path).filter(|_| single["input"]["typed_config"]["header_name"] == ":path")
    }
}

/// A route, its virtual host and its route configuration: the nearest setting wins.
#[derive(Clone, Copy)]
pub struct Place<'a>(pub [&'a Value; 3]);

impl<'a> Place<'a> {
    fn setting(self, filter: &Value) -> Option<&'a Value> {
        self.0.iter().find_map(|level| level["typed_per_filter_config"].get(snake_case(text(&filter["name"]))))
    }

    pub fn runs(self, filter: &Value) -> bool {
        match self.setting(filter) {
            Some(setting) => setting["disabled"] != true && setting["config"]["disabled"] != true,
            None => filter["disabled"] != true,
        }
    }

    /// The one list of `rate_limits` that applies here.
    pub fn descriptors(self, filter: &Value, settings: &'a Value) -> &'a [Value] {
        let own = self.setting(filter).map(|setting| setting.get("config").unwrap_or(setting));
        let holders = own.into_iter().chain([settings, &self.0[0]["route"], self.0[1]]);
        let list = holders.map(|holder| items(&holder["rate_limits"])).find(|list| !list.is_empty());
        list.filter(|_| self.runs(filter)).unwrap_or_default()
    }
}
