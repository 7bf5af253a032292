use std::sync::LazyLock;

use super::fields::{Body, Found};
use super::media::Media;
use super::{FieldName, Fields, Unreadable, form, json, multipart};

const OVERRIDE_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
static OVERRIDE_FIELD: LazyLock<FieldName> = LazyLock::new(|| FieldName::from_path(&["_method"]));

/// A request as Envoy passed it on.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub method: &'a str,
    /// `:path`, with the query.
    pub target: &'a [u8],
    /// Names are in lower case. Duplicates may be separate or joined with a comma.
    pub headers: &'a [(&'a [u8], &'a [u8])],
    pub body: &'a [u8],
}

impl<'a> Submission<'a> {
    /// The first header of this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name.as_bytes())).map(|&(_, value)| value)
    }

    /// Whether a header or a `_method` field asks for another method than the request has.
    /// A body that cannot be read is left to [`Self::fields`] to refuse.
    pub fn overrides_method(&self) -> bool {
        let differs = |value: &[u8]| !value.is_empty() && !value.eq_ignore_ascii_case(self.method.as_bytes());
        let overrides = |found: Found| found.value.map_or(true, |value| differs(value.as_bytes()));

        OVERRIDE_HEADERS.iter().any(|name| self.list(name).any(differs))
            || form::pairs(self.query()).filter_map(|entry| entry.read_as(&OVERRIDE_FIELD)).any(overrides)
            || self.parse_body().is_ok_and(|body| body.find(&OVERRIDE_FIELD).into_iter().any(overrides))
    }

    /// The fields of the body and the query. An empty body has none, whatever its content type.
    pub fn fields(&self) -> Result<Fields, Unreadable> {
        let body_is_expected = !["GET", "HEAD"].iter().any(|method| self.method.eq_ignore_ascii_case(method));
        Ok(Fields::new(self.parse_body()?, form::parse_query(self.query())?, body_is_expected))
    }

    /// Every value under a name. CGI, WSGI and Rack make no difference between `-` and `_`.
    pub(super) fn headers_like(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let plain = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        self.headers
            .iter()
            .filter(move |(key, _)| key.iter().map(plain).eq(name.as_bytes().iter().map(plain)))
            .map(|(_, value)| value.trim_ascii())
    }

    fn list(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.headers_like(name).flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    }

    fn lists_only(&self, name: &str, allowed: &[&str]) -> bool {
        self.list(name)
            .all(|item| item.is_empty() || allowed.iter().any(|one| item.eq_ignore_ascii_case(one.as_bytes())))
    }

    fn query(&self) -> &'a [u8] {
        self.target.splitn(2, |&byte| byte == b'?').nth(1).unwrap_or_default()
    }

    fn parse_body(&self) -> Result<Body, Unreadable> {
        if self.is_cut() {
            return Err(Unreadable::Cut);
        }
        if self.body.is_empty() {
            return Ok(Body::Form(Vec::new()));
        }
        // Some clients put their charset in `content-encoding`; no server decodes anything for it.
        if !self.lists_only("content-encoding", &["identity", "utf-8"])
            || !self.lists_only("transfer-encoding", &["identity", "chunked"])
        {
            return Err(Unreadable::Compressed);
        }
        let mut types = self.headers_like("content-type");
        let (Some(content_type), Some(_), None) = (self.header("content-type"), types.next(), types.next()) else {
            return Err(Unreadable::ContentType);
        };
        match Media::parse(content_type)? {
            (Media::Json, charset) => json::Document::parse(self.body, charset).map(Body::Json),
            (Media::Form, charset) => Body::form(form::parse_body(self.body)?, charset),
            (Media::Multipart { boundary }, charset) => Body::form(multipart::parse(self.body, boundary)?, charset),
        }
    }

    /// Whether the application may get more of the body than is here.
    fn is_cut(&self) -> bool {
        let is_longer = |length: &[u8]| {
            let length = str::from_utf8(length).ok().and_then(|length| length.parse::<usize>().ok());
            length.is_none_or(|length| length > self.body.len())
        };
        // Envoy checks an upgrade without waiting for its body.
        let is_withheld = || {
            self.method.eq_ignore_ascii_case("CONNECT")
                || ["upgrade", ":protocol", "transfer-encoding"].iter().any(|name| self.header(name).is_some())
        };
        !self.lists_only("x-envoy-auth-partial-body", &["false"])
            || self.list("content-length").any(is_longer)
            || (self.body.is_empty() && is_withheld())
    }
}
