//! From `REDIS_*`, or their `REDIS_PERSECOND_*` twins, to the settings of one Redis.

use std::num::NonZeroU16;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::environment::Environment;
use crate::store::{RedisCredentials, RedisSettings, RedisTls};

pub fn main(environment: &Environment) -> Result<RedisSettings> {
    read(environment, "REDIS", "/var/run/nutcracker/ratelimit.sock")
}

pub fn per_second(environment: &Environment) -> Result<Option<RedisSettings>> {
    let read = || read(environment, "REDIS_PERSECOND", "/var/run/nutcracker/ratelimitpersecond.sock");
    environment.flag("REDIS_PERSECOND")?.then(read).transpose()
}

fn read(environment: &Environment, prefix: &str, default_socket: &str) -> Result<RedisSettings> {
    let name = |suffix: &str| format!("{prefix}_{suffix}");
    let is_tls = environment.flag(&name("TLS"))?;
    let timeout = environment.duration("EDGEWARD_REDIS_TIMEOUT", RedisSettings::DEFAULT_TIMEOUT)?;
    ensure!(!timeout.is_zero(), "EDGEWARD_REDIS_TIMEOUT must be more than 0");
    let replicas = environment.number("EDGEWARD_REPLICAS", NonZeroU16::MIN)?.get().into();
    Ok(RedisSettings {
        credentials: credentials(environment.get(&name("AUTH"))),
        sentinel_credentials: credentials(environment.get(&name("SENTINEL_AUTH"))),
        tls: if is_tls { tls(environment, prefix)? } else { RedisTls::default() },
        timeout,
        replicas,
        ..RedisSettings::new(url(environment, prefix, default_socket, is_tls)?)
    })
}

fn url(environment: &Environment, prefix: &str, default_socket: &str, is_tls: bool) -> Result<String> {
    let scheme = if is_tls { "rediss" } else { "redis" };
    let sockets = [("tcp", false), ("tcp4", false), ("tcp6", false), ("unix", true)];
    let is_unix = environment.choice(&format!("{prefix}_SOCKET_TYPE"), true, &sockets)?;
    let address = environment.text(&format!("{prefix}_URL"), default_socket);
    match environment.text(&format!("{prefix}_TYPE"), "single").to_ascii_lowercase().as_str() {
        "single" => {}
        "cluster" => return Ok(format!("{scheme}-cluster://{address}")),
        "sentinel" => {
            let wanted = || format!("{prefix}_URL is not understood: write name,host:port,host:port");
            let (primary, sentinels) = address.split_once(',').with_context(wanted)?;
            return Ok(format!("{scheme}-sentinel://{sentinels}/{}", utf8_percent_encode(primary, NON_ALPHANUMERIC)));
        }
        _ => bail!("{prefix}_TYPE is not understood: write single, sentinel or cluster"),
    }
    if let Some(rest) = address.strip_prefix("redis://") {
        Ok(format!("{scheme}://{rest}"))
    } else if is_unix {
        ensure!(
            address.contains('/') || !address.contains(':'),
            "{prefix}_URL names a host, but the socket type is unix: set {prefix}_SOCKET_TYPE=tcp"
        );
        ensure!(!is_tls, "{prefix}_TLS needs a TCP address: set {prefix}_SOCKET_TYPE=tcp");
        let path = std::path::absolute(address).with_context(|| format!("{prefix}_URL is not a path"))?;
        Ok(format!("unix://{}", path.display().to_string().replace('%', "%25").replace('?', "%3F")))
    } else {
        ensure!(!address.contains(['/', ',']), "{prefix}_URL is not understood: write host:port");
        Ok(format!("{scheme}://{address}"))
    }
}

/// The second Redis has the files of the first, unless it is given its own.
fn tls(environment: &Environment, prefix: &str) -> Result<RedisTls> {
    let path = |suffix| [prefix, "REDIS"].iter().find_map(|prefix| environment.path(&format!("{prefix}_TLS_{suffix}")));
    let (certificate, key) = (path("CLIENT_CERT"), path("CLIENT_KEY"));
    ensure!(certificate.is_some() == key.is_some(), "set both {prefix}_TLS_CLIENT_CERT and {prefix}_TLS_CLIENT_KEY");
    let any_name = environment.flag("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")?;
    let any_name = environment.flag_or(&format!("{prefix}_TLS_SKIP_HOSTNAME_VERIFICATION"), any_name)?;
    Ok(RedisTls { ca: path("CACERT"), identity: certificate.zip(key), any_name })
}

/// From `password` or `user:password`.
fn credentials(auth: Option<&str>) -> RedisCredentials {
    let Some(auth) = auth else { return RedisCredentials::default() };
    let (user, password) = auth.split_once(':').unwrap_or(("", auth));
    let user = (!user.is_empty()).then(|| user.into());
    RedisCredentials { user, password: Some(password.into()), password_file: None }
}
