//! From `REDIS_*`, or their `REDIS_PERSECOND_*` twins, to the settings of one Redis.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::environment::Environment;
use crate::store::RedisSettings;

pub fn main(environment: &Environment) -> Result<RedisSettings> {
    read(environment, "REDIS", "/var/run/nutcracker/ratelimit.sock")
}

pub fn per_second(environment: &Environment) -> Result<Option<RedisSettings>> {
    let read = || read(environment, "REDIS_PERSECOND", "/var/run/nutcracker/ratelimitpersecond.sock");
    environment.flag("REDIS_PERSECOND")?.then(read).transpose()
}

fn read(environment: &Environment, prefix: &str, default_socket: &str) -> Result<RedisSettings> {
    let name = |suffix: &str| format!("{prefix}_{suffix}");
    if !environment.text(&name("TYPE"), "single").eq_ignore_ascii_case("single") {
        bail!("{prefix}_TYPE is not supported with this value: use a single Redis");
    }
    ensure!(!environment.flag(&name("TLS"))?, "{prefix}_TLS is not supported: reach Redis through a TLS proxy");

    let sockets = [("tcp", false), ("tcp4", false), ("tcp6", false), ("unix", true)];
    let is_unix = environment.choice(&name("SOCKET_TYPE"), true, &sockets)?;
    let address = environment.text(&name("URL"), default_socket);
    let credentials = environment.get(&name("AUTH")).map(credentials);
    let url = if let Some(rest) = address.strip_prefix("redis://") {
        match credentials {
            Some(credentials) => format!("redis://{credentials}{}", rest.rsplit('@').next().unwrap_or(rest)),
            None => address,
        }
    } else if is_unix {
        ensure!(
            address.contains('/') || !address.contains(':'),
            "{prefix}_URL names a host, but the socket type is unix: set {prefix}_SOCKET_TYPE=tcp"
        );
        let path = std::path::absolute(address).with_context(|| format!("{prefix}_URL is not a path"))?;
        format!("redis+unix://{}localhost{}", credentials.unwrap_or_default(), path.display())
    } else {
        ensure!(!address.contains(['/', ',']), "{prefix}_URL is not understood: write host:port");
        format!("redis://{}{address}", credentials.unwrap_or_default())
    };
    let timeout = environment.duration("EDGEWARD_REDIS_TIMEOUT", RedisSettings::DEFAULT_TIMEOUT)?;
    ensure!(!timeout.is_zero(), "EDGEWARD_REDIS_TIMEOUT must be more than 0");
    Ok(RedisSettings { timeout, ..RedisSettings::new(url) })
}

/// `password` or `user:password`, as it begins a URL.
fn credentials(auth: &str) -> String {
    let (user, password) = auth.split_once(':').unwrap_or(("", auth));
    let [user, password] = [user, password].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
    format!("{user}:{password}@")
}
