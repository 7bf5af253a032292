//! Paths as servers read them, and the globs that policies match them with.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use wildcard::{Wildcard, WildcardBuilder};

/// A request's path. The query is dropped at once: it may hold a token.
pub struct Path<'a> {
    spelled: &'a [u8],
    /// Decoded, in lower case, and each segment after one slash; empty for the root.
    resolved: Cow<'a, [u8]>,
    /// Where servers disagree, the reading of one that neither resolves `..` nor splits at `%2f` and `\`.
    literal: Option<Vec<u8>>,
    /// The reading of one that stops at a NUL and overlooks blanks that end a segment, as `^/login$` does a newline.
    trimmed: Option<Vec<u8>>,
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/').skip(1)
}

fn before<'a>(bytes: &'a [u8], stops: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().position(|byte| stops.contains(byte)).unwrap_or(bytes.len())]
}

/// The path, if it needs no work, as most do. One pass tells.
fn already_resolved(target: &[u8]) -> Option<&[u8]> {
    let (mut previous, mut length) = (0, 0);
    for &byte in target {
        match byte {
            b'?' | b'#' => break,
            b'/' | b'.' if previous == b'/' => return None,
            ..=b' ' | 0x7f.. | b'A'..=b'Z' | b'%' | b';' | b'\\' => return None,
            _ => (previous, length) = (byte, length + 1),
        }
    }
    (target.starts_with(b"/") && previous != b'/').then(|| &target[..length])
}

fn decode(segment: &[u8]) -> Vec<u8> {
    match String::from_utf8(percent_decode(before(segment, b";")).collect()) {
        Ok(text) => text.to_lowercase().into_bytes(),
        Err(error) => error.as_bytes().to_ascii_lowercase(),
    }
}

fn trim(resolved: &[u8]) -> Vec<u8> {
    let mut trimmed = Vec::with_capacity(resolved.len());
    for segment in segments(before(resolved, b"\0")) {
        if let Some(last) = segment.iter().rposition(|&byte| byte > b' ') {
            trimmed.push(b'/');
            trimmed.extend(&segment[..=last]);
        }
    }
    trimmed
}

/// Drops the scheme and host of an absolute URL, and the query and fragment.
fn path_of(target: &[u8]) -> &[u8] {
    let target = before(target, b"?#");
    match target.splitn(3, |&byte| byte == b'/').collect::<smallvec::SmallVec<[_; 3]>>()[..] {
        [scheme, [], rest] if scheme.ends_with(b":") => &rest[before(rest, b"/").len()..],
        _ => target,
    }
}

impl<'a> Path<'a> {
    pub fn new(target: &'a [u8]) -> Self {
        if let Some(spelled) = already_resolved(target) {
            return Self { spelled, resolved: spelled.into(), literal: None, trimmed: None };
        }
        let spelled = if target.starts_with(b"/") { before(target, b"?#") } else { path_of(target) };
        let (mut resolved, mut literal, mut is_ambiguous) = (Vec::new(), Vec::new(), false);
        for raw in spelled.split(|&byte| byte == b'/') {
            let segment = decode(raw);
            // A second round of decoding, or a cut at a control character, would give yet another path.
            let hides_structure = |bytes: &[u8]| {
                bytes
                    .windows(3)
                    .any(|code| [b"%2e", b"%2f", b"%5c"].iter().any(|known| code.eq_ignore_ascii_case(*known)))
                    || bytes.iter().any(|byte| matches!(byte, b'/' | b'\\') || byte.is_ascii_control())
            };
            let parameters = &raw[before(raw, b";").len()..];
            is_ambiguous |= segment.starts_with(b"..") || hides_structure(&segment) || hides_structure(parameters);
            if !matches!(&segment[..], b"" | b".") {
                literal.push(b'/');
                literal.extend(segment.iter().map(|&byte| if byte == b'/' { b'\\' } else { byte }));
            }
            for part in segment.split(|byte| matches!(byte, b'/' | b'\\')) {
                match part {
                    b"" | b"." => {}
                    b".." => resolved.truncate(resolved.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
                    _ => resolved.extend([b"/", part].concat()),
                }
            }
        }
        let trimmed = Some(trim(&resolved)).filter(|trimmed| *trimmed != resolved);
        Self { spelled, resolved: resolved.into(), literal: is_ambiguous.then_some(literal), trimmed }
    }

    pub fn resolved(&self) -> &[u8] {
        &self.resolved
    }

    pub fn is_ambiguous(&self) -> bool {
        self.literal.is_some() || self.trimmed.is_some()
    }

    pub fn readings(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.resolved()).chain(self.literal.as_deref()).chain(self.trimmed.as_deref())
    }
}

enum Segment {
    Literal(Box<[u8]>),
    Glob(Wildcard<'static>),
}

impl Segment {
    fn new(text: &[u8]) -> Self {
        let glob = || WildcardBuilder::from_owned(text.to_vec()).without_one_metasymbol().without_escape().build().ok();
        text.contains(&b'*').then(glob).flatten().map_or_else(|| Self::Literal(text.into()), Self::Glob)
    }

    fn matches(&self, segment: &[u8]) -> bool {
        match self {
            Self::Literal(text) => **text == *segment,
            Self::Glob(glob) => glob.is_match(segment),
        }
    }
}

pub struct PathPattern {
    text: String,
    segments: Vec<Segment>,
    /// The segments as the policy spells them.
    spelled: Vec<Segment>,
    and_below: bool,
    /// The whole segments before the first `*`, or before the last if that may take a suffix.
    prefix: Box<[u8]>,
    /// `/login` also matches `/login.json`.
    any_suffix: bool,
}

impl PathPattern {
    pub fn parse(text: &str, any_suffix: bool) -> Result<Self, String> {
        let text = text.trim();
        let below = text.strip_suffix("/**").or_else(|| text.strip_suffix("/**/"));
        let stem = below.unwrap_or(text);
        let path = Path::new(stem.as_bytes());
        let fault = if !text.starts_with('/') {
            "does not begin with a slash: write the path alone, as in /api/**"
        } else if stem.contains("**") {
            "has `**` before its end: use `*` for one segment, and `/**` last for all below"
        } else if text.contains(['?', '#', ';']) {
            "could never match, since paths are compared without query and `;parameters`: remove that part"
        } else if text.contains(", ") || text.contains(",/") || text.contains(" /") {
            "looks like several paths: write them as a list, as in [/a, /b]"
        } else if text.contains('{') {
            "has a placeholder, which would be matched literally: write `*` for a segment that varies"
        } else if path.is_ambiguous() {
            "has `..`, `\\` or an encoded slash, which servers read in different ways: write the plain path"
        } else {
            let literal = before(path.resolved(), b"*");
            let whole = if literal == path.resolved() && !any_suffix {
                Some(literal.len())
            } else {
                literal.iter().rposition(|&b| b == b'/')
            };
            return Ok(Self {
                text: text.to_owned(),
                segments: segments(path.resolved()).map(Segment::new).collect(),
                spelled: segments(stem.as_bytes()).map(Segment::new).collect(),
                and_below: below.is_some(),
                prefix: literal[..whole.unwrap_or(0)].into(),
                any_suffix,
            });
        };
        Err(format!("the path `{text}` {fault}"))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Without `/**`, decoded and in lower case; empty for the root.
    pub fn stem(&self) -> String {
        let stem = self.text.trim_end_matches('/').trim_end_matches("/**");
        String::from_utf8_lossy(Path::new(stem.as_bytes()).resolved()).into_owned()
    }

    /// Whether it ends in `/**`.
    pub fn is_prefix(&self) -> bool {
        self.and_below
    }

    /// What every matching path begins with, segment for segment.
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Whether any server could read the path as one of these.
    pub fn matches(&self, path: &Path<'_>) -> bool {
        self.stem_of(path).is_some()
    }

    /// A matching path without its suffix and without what `/**` stands for.
    pub fn stem_of<'a>(&self, path: &'a Path<'_>) -> Option<&'a [u8]> {
        path.readings().find_map(|reading| self.stem_in(reading))
    }

    /// Whether the path is spelled just as the policy lists it.
    pub fn spells(&self, path: &Path<'_>) -> bool {
        !path.is_ambiguous() && self.fits(&self.spelled, path.spelled)
    }

    /// Whether this surely matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let stem = other.text.trim_end_matches('/').trim_end_matches("/**");
        (self.and_below || !other.and_below) && self.fits(&self.segments, Path::new(stem.as_bytes()).resolved())
    }

    fn stem_in<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        if !path.starts_with(self.prefix()) {
            return None;
        }
        let last = path.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        // A few dots are enough for any real suffix, and bound the work.
        let dots = (last..path.len()).filter(|&i| path[i] == b'.').take(if self.any_suffix { 8 } else { 0 });
        let stem = dots.chain([path.len()]).map(|end| &path[..end]).find(|stem| self.fits(&self.segments, stem))?;
        Some(&stem[..segments(stem).take(self.segments.len()).map(|segment| segment.len() + 1).sum()])
    }

    fn fits(&self, pattern: &[Segment], path: &[u8]) -> bool {
        let mut rest = segments(path);
        pattern.iter().all(|expected| rest.next().is_some_and(|segment| expected.matches(segment)))
            && (self.and_below || rest.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        PathPattern::parse(pattern, false).unwrap().matches(&Path::new(path.as_bytes()))
    }

    #[test]
    fn spellings_of_one_path_match() {
        let plain =
            ["/login", "/login?a=1", "/login/", "//login", "/%6cogin", "/LOGIN", "/login;x=1", "/./login", "/;a/login"];
        let ambiguous =
            ["/x/../login", "/x/%2e%2e/login", "/x/..;/login", "/x%2f..%2flogin", "/x\\..\\login", "/../login"];
        for path in plain.iter().chain(&ambiguous).chain(&["https://example.com/login?next=/a"]) {
            assert!(matches("/login", path), "{path}");
            assert_eq!(Path::new(path.as_bytes()).is_ambiguous(), ambiguous.contains(path), "{path}");
        }
    }

    #[test]
    fn globs_respect_segments() {
        let rows = [
            ("/health/**", "/health", true),
            ("/health/**", "/health/a/b", true),
            ("/health/**", "/healthz", false),
            ("/**", "/", true),
            ("/", "/", true),
            ("/", "/a", false),
            ("/a/*/c", "/a/b/c", true),
            ("/a/*/c", "/a/b/b/c", false),
            ("/a/*/c", "/a/x%2fy/c", true),
            ("/a/*", "/a", false),
            ("/a/*.png", "/a/B.PNG", true),
            ("/api/**", "/api/../other", true),
            ("/login", "/login.json", false),
        ];
        for (pattern, path, expected) in rows {
            assert_eq!(matches(pattern, path), expected, "{pattern} {path}");
        }
    }

    #[test]
    fn a_login_path_takes_a_suffix_but_is_spelled_one_way() {
        let pattern = PathPattern::parse("/Account/login/", true).unwrap();
        for (path, spelled) in [("/Account/login/?a", true), ("/account/login/", false), ("/Account/login.json", false)]
        {
            let path = Path::new(path.as_bytes());
            assert_eq!((pattern.matches(&path), pattern.spells(&path)), (true, spelled));
        }
    }
}
