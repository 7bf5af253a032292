//! Why a condition does not hold, in plain words.

use crate::policy::{CallerName, Condition, FactSource, Request, Unmet};

const LISTED: usize = 6;

/// Names the first part that fails, apart from the method and the body.
pub fn why_not(condition: &Condition, request: &Request<'_>, sources: &[FactSource]) -> Option<String> {
    Some(match condition.unmet_but_for_method(request)? {
        Unmet::Caller if request.is_authenticated => {
            "it is for anonymous callers, and this one is authenticated".into()
        }
        Unmet::Caller => "it is for authenticated callers, and this one is anonymous".into(),
        Unmet::Path => format!("the path is not {}", any_of(condition.paths.iter().map(|path| path.text()))),
        Unmet::Upgrade if condition.upgrade == Some(true) => "it is for upgrades, and this is none".into(),
        Unmet::Upgrade => "it is not for upgrades, and this is one".into(),
        Unmet::Network => match request.ip {
            Some(ip) => format!("{ip} is in none of its networks"),
            None => "it is for some networks, and the request has no address".into(),
        },
        Unmet::Fact(values) => {
            let mut wanted: Vec<&[u8]> = values.exact.iter().map(|value| &**value).collect();
            wanted.sort_unstable();
            wanted.extend(values.globs.iter().map(|glob| glob.pattern()));
            // The values that a policy lists for a secret are secrets too.
            let pair = |value: &[u8]| CallerName::of_facts([(values.fact.as_bytes(), value)], sources).to_string();
            let has = request.fact(&values.fact).map_or("none".into(), |value| pair(&value));
            format!("it needs {}, and the request has {has}", listed(wanted.into_iter().map(pair).collect()))
        }
    })
}

/// `a`, `a or b`, `a, b or c`, safe in a terminal.
pub fn any_of<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    listed(items.into_iter().map(|item| item.escape_debug().to_string()).collect())
}

fn listed(mut items: Vec<String>) -> String {
    if items.len() > LISTED {
        let more = items.len() - (LISTED - 1);
        items.truncate(LISTED - 1);
        items.push(format!("one of {more} more"));
    }
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        _ => items.concat(),
    }
}
