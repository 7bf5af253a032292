//! What an operator says about a Redis, and what can be wrong with it.

use std::path::PathBuf;
use std::time::Duration;

use fred::error::{Error, ErrorKind};

use crate::clock::Clock;

#[derive(Clone)]
pub struct RedisSettings {
    /// May hold a password, so it is never shown.
    pub url: String,
    /// Each part that is given replaces that of the URL.
    pub credentials: RedisCredentials,
    pub sentinel_credentials: RedisCredentials,
    pub tls: RedisTls,
    /// How long Redis may take over a command before it counts as down.
    pub timeout: Duration,
    /// How many replicas share a rate until Redis has told.
    pub replicas: u32,
    /// Stands in for Redis's own clock, for tests.
    pub clock: Option<Clock>,
}

impl RedisSettings {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(250);

    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            credentials: RedisCredentials::default(),
            sentinel_credentials: RedisCredentials::default(),
            tls: RedisTls::default(),
            timeout: Self::DEFAULT_TIMEOUT,
            replicas: 1,
            clock: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct RedisCredentials {
    pub user: Option<String>,
    pub password: Option<String>,
    /// Wins over `password`. It is read for each new connection, so it can be rotated.
    pub password_file: Option<PathBuf>,
}

/// The files are read for each new connection.
#[derive(Clone, Default, PartialEq)]
pub struct RedisTls {
    /// In place of the system's authorities.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Accepts a trusted certificate whatever its names, since Sentinel and Cluster often announce bare addresses.
    pub any_name: bool,
}

/// A fault that waiting will not mend.
#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    #[error("the Redis URL is not understood: {0}")]
    Url(&'static str),
    #[error("Redis refused the credentials ({0}): check the user, its password and its permissions")]
    Credentials(String),
    #[error("TLS to Redis failed ({0}): check the CA, the names in Redis's certificate, and the client certificate")]
    Certificate(String),
    #[error("Redis is not what its URL says ({0}): check the scheme and the database")]
    Mismatch(String),
    #[error("cannot use {0:?} for Redis: {1}")]
    File(PathBuf, String),
}

impl RedisError {
    /// Tells a wrong setting from a Redis that is merely away. fred keeps only the text of most causes.
    pub(super) fn behind(error: &Error) -> Option<Self> {
        let details = error.details();
        let mentions = |signs: &[&str]| signs.iter().any(|sign| details.contains(sign));
        if *error.kind() == ErrorKind::Auth || mentions(&["NOPERM", "user executing the script", "ACL "]) {
            Some(Self::Credentials(details.into()))
        } else if *error.kind() == ErrorKind::Tls || mentions(&["InvalidCertificate", "AlertReceived"]) {
            Some(Self::Certificate(details.into()))
        } else if mentions(&["CROSSSLOT", "cluster support disabled", "DB index", "cluster mode", "unknown command"]) {
            Some(Self::Mismatch(details.into()))
        } else {
            None
        }
    }

    pub(super) fn among(errors: impl IntoIterator<Item = Error>) -> Result<(), Self> {
        errors.into_iter().find_map(|error| Self::behind(&error)).map_or(Ok(()), Err)
    }
}
