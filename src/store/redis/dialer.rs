//! Opens connections with the credentials and certificates that are on disk at that moment.

use fred::error::{Error, ErrorKind};
use fred::prelude::Config;
use fred::types::config::{Server, ServerConfig};

use super::connection::Connection;
use super::{RedisCredentials, RedisError, RedisTls, tls};

#[derive(Clone)]
pub struct Dialer {
    credentials: RedisCredentials,
    tls: Option<RedisTls>,
    database: Option<u8>,
}

impl Dialer {
    /// Fails if a file cannot be used.
    pub fn new(credentials: RedisCredentials, tls: Option<RedisTls>, database: Option<u8>) -> Result<Self, RedisError> {
        let dialer = Self { credentials, tls, database };
        dialer.config().map(|_| dialer)
    }

    pub async fn dial(&self, server: ServerConfig) -> Result<Connection, Error> {
        let config = self.config().map_err(|error| Error::new(ErrorKind::Config, error.to_string()))?;
        let config = Config { server, ..config };
        Connection::open(&config).await.map_err(|error| match error.details() {
            // A server that does not know AUTH quotes its arguments.
            details if details.contains("unknown command") && config.password.is_some() => {
                Error::new(ErrorKind::Auth, "the server does not know AUTH")
            }
            _ => error,
        })
    }

    pub async fn dial_tcp(&self, server: &Server) -> Result<Connection, Error> {
        self.dial(over_tcp(server.clone())).await
    }

    fn config(&self) -> Result<Config, RedisError> {
        Ok(Config {
            username: self.credentials.user.clone(),
            // A user without a password still has to be named, and only AUTH does that.
            password: self.password()?.or_else(|| self.credentials.user.as_ref().map(|_| String::new())),
            database: self.database,
            tls: self.tls.as_ref().map(tls::client_config).transpose()?.map(Into::into),
            ..Config::default()
        })
    }

    fn password(&self) -> Result<Option<String>, RedisError> {
        let Some(path) = &self.credentials.password_file else { return Ok(self.credentials.password.clone()) };
        let text = std::fs::read_to_string(path).map_err(|error| RedisError::File(path.clone(), error.to_string()))?;
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(RedisError::File(path.clone(), "it holds no password".into())),
            password => Ok(Some(password.into())),
        }
    }
}

pub fn over_tcp(server: Server) -> ServerConfig {
    ServerConfig::Centralized { server }
}
