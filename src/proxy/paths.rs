//! A policy's paths as RE2 expressions.
//!
//! Envoy's `normalize_path` has already resolved dot segments and decoded unreserved characters.
//! But `;` or an escape can still hide a detour, as in `/auth/x/..;/login`, so either lets anything in between.

use crate::policy::PathPattern;

/// What the expression is matched against.
#[derive(Clone, Copy)]
pub enum Subject {
    /// A route's path, with slashes merged and escaped slashes refused. `\C` is any byte, valid UTF-8 or not.
    Route,
    /// `:path` with its query, in a mesh that may leave slashes as they are. It must be ASCII.
    Header,
}

/// Matches at least every spelling that the service matches.
pub fn loose(pattern: &PathPattern, subject: Subject) -> String {
    let (any, slash, query) = match subject {
        Subject::Route => (r"\C*", "/", ""),
        Subject::Header => ("[^?]*", "(/+|%2f|%5c)", r"(\?.*)?"),
    };
    let stem = pattern.stem();
    let segment = |segment: &str| {
        let spellings = segment.chars().map(|c| if c == '*' { any.into() } else { spellings_of(c) });
        format!("({any}[;%]{any})?{slash}{}", spellings.collect::<String>())
    };
    let segments: String = stem.split('/').skip(1).map(segment).collect();
    let rest = match (pattern.is_prefix(), stem.is_empty()) {
        (true, _) => format!("([/;.%]{any})?"),
        (false, true) => format!("(/*|{any}[;%]{any})"),
        (false, false) => format!(r"(/*|\.{any}|(/{any})?[;%]{any})"),
    };
    format!("(?i){segments}{rest}{query}")
}

/// Matches the pattern only as it is written.
pub fn strict(pattern: &PathPattern) -> String {
    let parts: Vec<_> = written_stem(pattern).split('*').map(regex::escape).collect();
    parts.join("[^/;%]*") + if pattern.is_prefix() { "(/.*)?" } else { "" }
}

pub fn written_stem(pattern: &PathPattern) -> &str {
    let text = pattern.text();
    text.strip_suffix("/**").or_else(|| text.strip_suffix("/**/")).unwrap_or(text)
}

/// Whether RE2's program might pass Envoy's default limit of 100 instructions. It errs towards yes.
pub fn may_be_large(regex: &str) -> bool {
    // `k` and `s` each fold to a letter outside ASCII too, and a negated class spells out all of UTF-8.
    regex.len() + 3 * regex.matches(['k', 's']).count() + 15 * regex.matches("[^").count() > 100
}

fn spellings_of(c: char) -> String {
    let plain = regex::escape(c.encode_utf8(&mut [0; 4]));
    match c {
        // The Kelvin sign is `k` in lower case.
        'k' => "(k|%e2%84%aa)".into(),
        'a'..='z' | '0'..='9' | '-' | '_' | '.' | '~' => plain,
        // What a path that is not UTF-8 has become.
        char::REPLACEMENT_CHARACTER => r"\C+".into(),
        _ => {
            let escaped = |text: String| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
            let mut spellings = vec![plain, escaped(c.into()), escaped(c.to_uppercase().collect())];
            spellings.dedup();
            format!("({})", spellings.join("|"))
        }
    }
}
