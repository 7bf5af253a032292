use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;

use super::fields::Reading;
use super::media::Charset;
use super::{FieldName, Fields, Submission, Unreadable, fold_account};

/// Where a request names its account.
#[derive(Clone, Debug)]
pub enum AccountSource {
    Field(FieldName),
    Header(String),
    Basic,
}

/// The account that a request names.
#[derive(Clone, PartialEq, Eq)]
pub struct Account {
    /// What failures are counted under; see [`fold_account`].
    pub folded: String,
    /// The name as sent, without outer spaces. A success may clear only failures of the same spelling.
    ///
    /// `None` where the application may not have read the name: it is only in the query, only under a
    /// variant of the field's or header's name, or in the body of a GET. Such an attempt counts, but
    /// its success must clear nothing.
    pub spelled: Option<String>,
}

impl AccountSource {
    /// The account, or `None` if the request names none. An empty name is an account like any other.
    /// Pass `fields` to save parsing the body again.
    pub fn read(
        &self,
        submission: &Submission,
        fields: Option<&Fields>,
        fold_accents: bool,
    ) -> Result<Option<Account>, Unreadable> {
        let reading = match (self, fields) {
            (Self::Field(name), Some(fields)) => fields.account(name)?,
            (Self::Field(name), None) => submission.fields()?.account(name)?,
            (Self::Header(name), _) => from_header(submission, name)?,
            (Self::Basic, _) => from_basic(submission)?,
        };
        let Some(Reading { value, certain }) = reading else { return Ok(None) };
        let folded = match self {
            // OAuth servers percent-decode the name (RFC 6749, section 2.3.1).
            Self::Basic => fold_whole(&percent_decode_str(&value).decode_utf8_lossy(), fold_accents)?,
            _ => fold_whole(&value, fold_accents)?,
        };
        Ok(Some(Account { folded, spelled: certain.then(|| value.trim_matches(' ').to_owned()) }))
    }

    pub fn needs_body(&self) -> bool {
        matches!(self, Self::Field(_))
    }
}

/// Shows nothing: people type their password into the name field.
impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").finish_non_exhaustive()
    }
}

/// A back end in C stops at a NUL, so whatever follows one would mint counters.
fn fold_whole(name: &str, fold_accents: bool) -> Result<String, Unreadable> {
    let folded = fold_account(name, fold_accents);
    match name.split_once('\0') {
        Some((head, _)) if fold_account(head, fold_accents) != folded => Err(Unreadable::AmbiguousBody),
        _ => Ok(folded),
    }
}

fn only_header<'a>(submission: &Submission<'a>, name: &str) -> Result<Option<&'a [u8]>, Unreadable> {
    let mut values = submission.headers_like(name);
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        (_, Some(_)) => Err(Unreadable::Repeated),
    }
}

fn from_header(submission: &Submission, name: &str) -> Result<Option<Reading>, Unreadable> {
    let Some(value) = only_header(submission, name)? else { return Ok(None) };
    // A comma cannot be told from two headers that were joined.
    if value.contains(&b',') {
        return Err(Unreadable::Repeated);
    }
    Ok(Some(Reading { value: Charset::Utf8.decode(value)?.to_owned(), certain: submission.header(name).is_some() }))
}

fn from_basic(submission: &Submission) -> Result<Option<Reading>, Unreadable> {
    fn after_scheme(value: &[u8]) -> Option<&[u8]> {
        let (scheme, rest) = value.trim_ascii().split_at_checked("basic".len())?;
        scheme.eq_ignore_ascii_case(b"basic").then_some(rest)
    }

    let Some(value) = only_header(submission, "authorization")? else { return Ok(None) };
    // Other schemes have commas of their own.
    let Some(rest) = value.split(|&byte| byte == b',').find_map(after_scheme) else { return Ok(None) };
    if value.contains(&b',') {
        return Err(Unreadable::Repeated);
    }
    // Lenient decoders skip what is not base64, each in its own way.
    let token = rest.strip_prefix(b" ").ok_or(Unreadable::BasicCredentials)?.trim_ascii();
    let token = token.strip_suffix(b"==").or(token.strip_suffix(b"=")).unwrap_or(token);
    let pair = STANDARD_NO_PAD.decode(token).map_err(|_| Unreadable::BasicCredentials)?;
    let colon = pair.iter().position(|&byte| byte == b':').ok_or(Unreadable::BasicCredentials)?;
    Ok(Some(Reading { value: Charset::Utf8.decode(&pair[..colon])?.to_owned(), certain: true }))
}
