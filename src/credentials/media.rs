//! `Content-Type` and `Content-Disposition`, read only in the forms on which servers agree.

use super::Unreadable;

/// RFC 2046, section 5.1.1.
const MAX_BOUNDARY: usize = 70;
const MAX_PARAMETERS: usize = 8;

pub(super) enum Media<'a> {
    Json,
    Form,
    Multipart { boundary: &'a str },
}

impl<'a> Media<'a> {
    pub fn parse(content_type: &'a [u8]) -> Result<(Self, Charset), Unreadable> {
        // A comma is how Envoy joins two content types, and where Rack and PHP stop reading.
        let header = str::from_utf8(content_type)
            .ok()
            .filter(|text| !text.contains(','))
            .and_then(Header::parse)
            .ok_or(Unreadable::ContentType)?;
        let media = match header.value.as_str() {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => {
                let boundary = header.get("boundary").filter(|boundary| is_boundary(boundary));
                Self::Multipart { boundary: boundary.ok_or(Unreadable::ContentType)? }
            }
            other if is_json(other) => Self::Json,
            _ => return Err(Unreadable::ContentType),
        };
        // Some servers search the whole header for these words.
        let misleads = |text: &str| {
            let text = text.to_ascii_lowercase();
            ["boundary", "charset", "urlencoded", "multipart", "json"].iter().any(|word| text.contains(word))
        };
        let mut others = header.parameters.iter().filter(|(name, _)| match media {
            Self::Multipart { .. } => name != "charset" && name != "boundary",
            _ => name != "charset",
        });
        if others.any(|(name, value)| misleads(name) || misleads(value)) {
            return Err(Unreadable::ContentType);
        }
        Ok((media, header.charset()?))
    }
}

fn is_json(media_type: &str) -> bool {
    media_type
        .strip_prefix("application/")
        .is_some_and(|subtype| subtype == "json" || (subtype.ends_with("+json") && !subtype.contains("urlencoded")))
}

fn is_boundary(boundary: &str) -> bool {
    let lower = boundary.to_ascii_lowercase();
    (1..=MAX_BOUNDARY).contains(&boundary.len())
        && boundary.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+=*'/:?~$".contains(&byte))
        && !lower.contains("boundary=")
        && !lower.contains("charset=")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Charset {
    Utf8,
    /// The default of several Java clients. Servers differ on honouring it, so only ASCII is certain.
    Latin1,
}

impl Charset {
    pub fn parse(label: &str) -> Result<Self, Unreadable> {
        match label.to_ascii_lowercase().as_str() {
            "utf-8" | "utf8" => Ok(Self::Utf8),
            "us-ascii" | "iso-8859-1" | "windows-1252" => Ok(Self::Latin1),
            _ => Err(Unreadable::Charset),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<&str, Unreadable> {
        str::from_utf8(bytes).ok().filter(|text| self == Self::Utf8 || text.is_ascii()).ok_or(Unreadable::Charset)
    }
}

/// `value; name=token; name="quoted"`, with the value and the names in lower case.
pub(super) struct Header<'a> {
    pub value: String,
    pub parameters: Vec<(String, &'a str)>,
}

impl<'a> Header<'a> {
    /// `None` for bad syntax, a repeated parameter or an escaped quote.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (value, mut rest) = split_before_semicolon(text);
        let mut parameters: Vec<(String, &str)> = Vec::new();
        loop {
            rest = rest.trim_start_matches([';', ' ', '\t']);
            if rest.is_empty() {
                break;
            }
            let (name, tail) = rest.split_once('=')?;
            let (argument, tail) = split_argument(tail)?;
            let name = name.to_ascii_lowercase();
            if !is_word(&name)
                || parameters.len() == MAX_PARAMETERS
                || parameters.iter().any(|(earlier, _)| *earlier == name)
            {
                return None;
            }
            parameters.push((name, argument));
            rest = tail;
        }
        is_word(value).then(|| Self { value: value.to_ascii_lowercase(), parameters })
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|&(_, value)| value)
    }

    pub fn charset(&self) -> Result<Charset, Unreadable> {
        self.get("charset").map_or(Ok(Charset::Utf8), Charset::parse)
    }
}

fn split_argument(text: &str) -> Option<(&str, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (argument, rest) = split_before_semicolon(text);
        // PHP takes single quotes for quotes.
        return (!argument.starts_with('\'') && !argument.contains(['"', ' ', '\t'])).then_some((argument, rest));
    };
    let (argument, rest) = quoted.split_once('"')?;
    let (junk, rest) = split_before_semicolon(rest);
    (junk.is_empty() && !argument.ends_with('\\')).then_some((argument, rest))
}

fn split_before_semicolon(text: &str) -> (&str, &str) {
    let (head, rest) = text.split_once(';').unwrap_or((text, ""));
    (head.trim_ascii_end(), rest)
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+*/".contains(&byte))
}
