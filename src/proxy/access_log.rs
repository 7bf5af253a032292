//! An access log with every fact that `edgeward replay` can use, but no secret and no query.

use super::descriptors::{FACTS, JWT};
use super::text::{TYPES, indent, quote};
use super::{Needs, Wiring};
use crate::policy::Origin;

const OF_EVERY_REQUEST: [(&str, &str); 12] = [
    ("start_time", "START_TIME"),
    ("duration", "DURATION"),
    ("request_id", "REQ(X-REQUEST-ID)"),
    ("method", "REQ(:METHOD)"),
    ("path", "PATH(NQ:ORIG_OR_PATH)"),
    ("authority", "REQ(:AUTHORITY)"),
    ("downstream_remote_address", "DOWNSTREAM_REMOTE_ADDRESS"),
    ("upgrade", "REQ(UPGRADE)"),
    ("response_code", "RESPONSE_CODE"),
    ("response_flags", "RESPONSE_FLAGS"),
    ("label", "METADATA(ROUTE:edgeward:label)"),
    ("result", "DYNAMIC_METADATA(edgeward:result)"),
];

pub fn logger(path: &str, needs: &Needs<'_>, wiring: &Wiring) -> String {
    let claim = |name: &str| format!("DYNAMIC_METADATA({JWT}:{}:{name})", wiring.payload_key);
    let mut columns =
        indexmap::IndexMap::<&str, _>::from(OF_EVERY_REQUEST.map(|(key, source)| (key, source.to_owned())));
    columns.extend([("subject", claim("sub")), ("issuer", claim("iss"))]);
    for (key, is_needed) in [("location", needs.location), ("cookies", needs.cookies)] {
        columns.extend(is_needed.then(|| (key, format!("DYNAMIC_METADATA(edgeward:{key})"))));
    }
    // Envoy's log format has no way to escape these.
    let is_plain = |name: &str| !name.contains([':', '(', ')', '%', '?']);
    for source in &needs.layers.facts {
        let (fact, name) = (source.fact.as_str(), source.name.as_str());
        if source.secret || !is_plain(fact) || !is_plain(name) {
            columns.shift_remove(fact);
            continue;
        }
        let command = match source.origin {
            Origin::Claim => claim(name),
            Origin::Header => format!("REQ({name})"),
            Origin::Query => format!("QUERY_PARAM({name})"),
            Origin::Cookie | Origin::ResponseHeader => format!("DYNAMIC_METADATA({FACTS}:{fact})"),
        };
        columns.insert(fact, command);
    }
    let line = |(key, command): (&&str, &String)| format!("{}: {}\n", quote(key), quote(&format!("%{command}%")));
    format!(
        r#"name: envoy.access_loggers.file
typed_config:
  "@type": {TYPES}.extensions.access_loggers.file.v3.FileAccessLog
  path: {}
  log_format:
    json_format:
{}"#,
        quote(path),
        indent(6, &columns.iter().map(line).collect::<String>())
    )
}
