//! The flags of `serve` that say how to reach Redis.

use std::path::PathBuf;
use std::time::Duration;

use super::serve::duration;
use crate::store::{RedisCredentials, RedisSettings, RedisTls};

#[derive(clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisFlags {
    /// Count in this Redis, so that replicas share their counts: redis://HOST, redis-sentinel://HOST,HOST/NAME,
    /// redis-cluster://HOST,HOST (each with rediss for TLS), or unix:///PATH
    #[arg(long, env = "EDGEWARD_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// How long Redis may take over a command before it counts as down
    #[arg(long, env = "EDGEWARD_REDIS_TIMEOUT", value_name = "TIME", default_value = "250ms", value_parser = duration)]
    redis_timeout: Duration,
    /// How many replicas share each rate if Redis is away from the start
    #[arg(long, env = "EDGEWARD_REPLICAS", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    replicas: u32,
    /// The ACL user
    #[arg(long, env = "EDGEWARD_REDIS_USER", value_name = "NAME")]
    redis_user: Option<String>,
    /// A file with the password; or set EDGEWARD_REDIS_PASSWORD
    #[arg(long, env = "EDGEWARD_REDIS_PASSWORD_FILE", value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// The ACL user at the Sentinels
    #[arg(long, env = "EDGEWARD_REDIS_SENTINEL_USER", value_name = "NAME")]
    redis_sentinel_user: Option<String>,
    /// A file with the Sentinels' password; or set EDGEWARD_REDIS_SENTINEL_PASSWORD
    #[arg(long, env = "EDGEWARD_REDIS_SENTINEL_PASSWORD_FILE", value_name = "FILE")]
    redis_sentinel_password_file: Option<PathBuf>,
    /// The authorities to trust, in PEM [default: the system's]
    #[arg(long, env = "EDGEWARD_REDIS_CA", value_name = "FILE")]
    redis_ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, env = "EDGEWARD_REDIS_CERT", value_name = "FILE", requires = "redis_key")]
    redis_cert: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(long, env = "EDGEWARD_REDIS_KEY", value_name = "FILE", requires = "redis_cert")]
    redis_key: Option<PathBuf>,
    /// Accept any certificate from --redis-ca, whatever host it names
    #[arg(long, env = "EDGEWARD_REDIS_ANY_NAME", requires = "redis_ca")]
    redis_any_name: bool,
}

impl RedisFlags {
    pub fn settings(self) -> Option<RedisSettings> {
        // Passwords are not flags, since any user of the machine can read a process's arguments.
        let credentials = |user: Option<String>, variable, password_file| RedisCredentials {
            user: user.filter(|user| !user.is_empty()),
            password: std::env::var(variable).ok().filter(|password| !password.is_empty()),
            password_file,
        };
        Some(RedisSettings {
            credentials: credentials(self.redis_user, "EDGEWARD_REDIS_PASSWORD", self.redis_password_file),
            sentinel_credentials: credentials(
                self.redis_sentinel_user,
                "EDGEWARD_REDIS_SENTINEL_PASSWORD",
                self.redis_sentinel_password_file,
            ),
            tls: RedisTls {
                ca: self.redis_ca,
                identity: self.redis_cert.zip(self.redis_key),
                any_name: self.redis_any_name,
            },
            timeout: self.redis_timeout,
            replicas: self.replicas,
            ..RedisSettings::new(self.redis.filter(|url| !url.is_empty())?)
        })
    }
}
