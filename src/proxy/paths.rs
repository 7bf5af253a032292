//! A policy's paths as RE2 expressions, in which `\C` is any byte.
//!
//! Envoy's `normalize_path` has already resolved dot segments and decoded unreserved characters.
//! But `;` or an escape can still hide a detour, as in `/auth/x/..;/login`.

use crate::policy::PathPattern;

/// Paths with a NUL, or with a segment that some servers drop or take for `..`. Any of them may lead anywhere.
/// In every other path each segment keeps its place, however it is read.
pub const IN_DOUBT: &str = r"(?i)\C*(%00\C*|/;[^/]*/\C*|/((\.|%252e){1,2}|%[01].|%20)(%[01].|%20)*([/;]\C*)?)";
/// Makes an expression for a route's path fit `:path`.
pub const ANY_QUERY: &str = r"(\?\C*)?";
const PARAMETERS: &str = "(;[^/?]*)?";

/// Matches every spelling that the service matches, unless it is `IN_DOUBT`, and the same with a `.suffix`.
/// It counts on Envoy to refuse escaped slashes, escape bytes outside ASCII, and merge slashes in any path but `//`.
pub fn any_spelling(pattern: &PathPattern) -> String {
    let stem = pattern.stem();
    let mut regex = "(?i)".to_owned();
    let mut segments = stem.split('/').skip(1).peekable();
    while let Some(segment) = segments.next() {
        let name = glob(segment, "[^/;?]", |text| text.chars().map(spellings_of).collect());
        let suffix = if segments.peek().is_none() { r"(\.[^/;?]*)?" } else { "" };
        regex += &format!("/{name}{suffix}(%[01].|%20)*{PARAMETERS}");
    }
    regex + &if pattern.is_prefix() { r"(/\C*)?".into() } else { format!("(/+{PARAMETERS})?") }
}

/// Matches the pattern only as it is written.
pub fn strict(pattern: &PathPattern) -> String {
    let segments: Vec<_> = written_stem(pattern).split('/').map(|it| glob(it, "[^/;%?]", regex::escape)).collect();
    segments.join("/") + if pattern.is_prefix() { r"(/\C*)?" } else { "" }
}

fn glob(segment: &str, class: &str, literal: impl Fn(&str) -> String) -> String {
    match segment {
        "*" => format!("{class}+"),
        _ => segment.split('*').map(literal).collect::<Vec<_>>().join(&format!("{class}*")),
    }
}

/// Whether one path could match `any_spelling` of both. It errs towards yes.
pub fn may_overlap(one: &PathPattern, other: &PathPattern) -> bool {
    let stems = [one.stem(), other.stem()];
    let [ones, others] = stems.each_ref().map(|stem| Vec::from_iter(stem.split('/').skip(1)));
    let is_wild = |c| matches!(c, '*' | char::REPLACEMENT_CHARACTER);
    let reaches = |own: &[&str], at: usize, theirs: &str| {
        let [start, their_start] = [own[at], theirs].map(|it| it.split(is_wild).next().unwrap_or_default());
        their_start.strip_prefix(start).is_some_and(|rest| {
            let is_suffix = at + 1 == own.len() && rest.starts_with('.');
            rest.is_empty() || is_suffix || own[at].contains(is_wild) || theirs.contains(is_wild)
        })
    };
    let common = ones.len().min(others.len());
    (others.len() == common || one.is_prefix())
        && (ones.len() == common || other.is_prefix())
        && (0..common).all(|at| reaches(&ones, at, others[at]) || reaches(&others, at, ones[at]))
}

/// For `:path` with its query, in a mesh that may leave slashes as they are. The path must be ASCII.
/// Matches at least every spelling that the service matches: `;` or `%` lets anything in between.
pub fn in_mesh(pattern: &PathPattern) -> String {
    let (any, slash, stem) = ("[^?]*", "(/+|%2f|%5c)", pattern.stem());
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
    format!(r"(?i){segments}{rest}(\?.*)?")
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
        char::REPLACEMENT_CHARACTER => "[^/;?]+".into(),
        _ => {
            let escaped = |text: String| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
            let mut spellings = vec![plain, escaped(c.into()), escaped(c.to_uppercase().collect())];
            spellings.dedup();
            format!("({})", spellings.join("|"))
        }
    }
}
