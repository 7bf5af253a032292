/// Why a request cannot be counted safely. The text goes to the caller, and never quotes the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "the body did not arrive whole; send a smaller one without an upgrade, or have Envoy pass more \
         of it (with_request_body)"
    )]
    Cut,
    #[error("the body is compressed; send it without a content encoding")]
    Compressed,
    #[error(
        "the content type is missing, repeated or not supported; send one of application/json, \
         application/x-www-form-urlencoded and multipart/form-data"
    )]
    ContentType,
    #[error("the text is not plain UTF-8; send it as UTF-8")]
    Charset,
    #[error("the body is not valid for its content type; send one JSON object or one well-formed form")]
    Malformed,
    #[error(
        "servers would read this request in different ways; send JSON as application/json, and use the \
         standard encoding for forms"
    )]
    AmbiguousBody,
    #[error("the request has too many fields or is nested too deeply; send only what the form needs")]
    TooComplex,
    #[error("the request names no account; send the account's field or header")]
    Missing,
    #[error("a field is not a string or an integer; send it as one plain value")]
    NotText,
    #[error("a field or header is given more than once; send it once, and not in the query as well")]
    Repeated,
    #[error("the Basic credentials are not valid; send name:password in base64")]
    BasicCredentials,
    #[error("the request overrides its method; send it with the method that is meant")]
    MethodOverride,
}

impl Unreadable {
    /// The HTTP status of the refusal.
    pub fn status(self) -> u16 {
        match self {
            Self::Cut => 413,
            Self::Compressed | Self::ContentType | Self::Charset => 415,
            _ => 400,
        }
    }

    /// The cause as a metric label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::Compressed => "compressed",
            Self::ContentType => "content_type",
            Self::Charset => "charset",
            Self::Malformed => "malformed",
            Self::AmbiguousBody => "ambiguous_body",
            Self::TooComplex => "too_complex",
            Self::Missing => "missing",
            Self::NotText => "not_text",
            Self::Repeated => "repeated",
            Self::BasicCredentials => "basic_credentials",
            Self::MethodOverride => "method_override",
        }
    }
}
