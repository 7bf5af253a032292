//! `edgeward ratelimit`: the service, set up by the environment variables of envoyproxy/ratelimit.

mod environment;
mod export;
mod ignored;
mod redis;
#[cfg(test)]
mod tests;
mod xds;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::SignalKind;
use tracing::Level;

use self::environment::Environment;
use super::logging::{self, Format};
use crate::app::{DropInSettings, Settings};
use crate::engine::DescriptorSettings;
use crate::grpc::{ConnectionAge, DEFAULT_MAX_CONNECTIONS, GrpcSettings, TlsSettings};
use crate::limit::OnFailure;
use crate::policy::LoadOptions;
use crate::reload::PolicySource;
use crate::store::{DEFAULT_MAX_KEYS, StoreSettings};
use crate::telemetry::DEFAULT_MAX_SERIES;

const LEVELS: [(&str, Level); 8] = [
    ("trace", Level::TRACE),
    ("debug", Level::DEBUG),
    ("info", Level::INFO),
    ("warn", Level::WARN),
    ("warning", Level::WARN),
    ("error", Level::ERROR),
    ("fatal", Level::ERROR),
    ("panic", Level::ERROR),
];

pub fn run() -> Result<()> {
    let environment = Environment::of_process();
    let format = environment.choice("LOG_FORMAT", Format::Text, &[("text", Format::Text), ("json", Format::Json)]);
    // envoyproxy/ratelimit takes any other format for text.
    logging::start(format.unwrap_or(Format::Text), environment.choice("LOG_LEVEL", Level::WARN, &LEVELS)?);
    ignored::warnings(&environment).iter().for_each(|warning| tracing::warn!("{warning}"));
    let signals = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    super::serve::run_until_signal(settings(&environment)?, &signals)
}

fn settings(environment: &Environment) -> Result<Settings> {
    ensure!(
        environment.text("BACKEND_TYPE", "redis") == "redis",
        "BACKEND_TYPE is not supported with this value: counts are kept in Redis, so set it to redis"
    );
    let drop_in = DropInSettings {
        debug: environment.listen_address("DEBUG_HOST", "DEBUG_PORT", 6070)?,
        stats: export::read(environment)?,
        health_needs_domain: environment.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")?,
        health_needs_redis: environment.flag("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION")?,
    };
    let max_keys = environment.number("EDGEWARD_MAX_KEYS", DEFAULT_MAX_KEYS as u32)? as usize;
    ensure!(max_keys >= 100, "EDGEWARD_MAX_KEYS must be at least 100");
    let max_connections = environment.number("EDGEWARD_MAX_CONNECTIONS", DEFAULT_MAX_CONNECTIONS)?;
    ensure!(max_connections >= 1, "EDGEWARD_MAX_CONNECTIONS must be at least 1");
    let connection_age = ConnectionAge {
        max: Some(environment.duration("GRPC_MAX_CONNECTION_AGE", Duration::from_secs(24 * 3_600))?)
            .filter(|age| !age.is_zero()),
        grace: environment.duration("GRPC_MAX_CONNECTION_AGE_GRACE", Duration::from_secs(3_600))?,
    };
    Ok(Settings {
        listen: environment.listen_address("GRPC_HOST", "GRPC_PORT", 8081)?,
        http: environment.listen_address("HOST", "PORT", 8080)?,
        grpc: GrpcSettings {
            socket: environment.path("GRPC_UDS"),
            tls: tls(environment)?,
            connection_age,
            max_connections,
            ..GrpcSettings::default()
        },
        store: StoreSettings {
            max_keys,
            redis: Some(redis::main(environment)?),
            per_second_redis: redis::per_second(environment)?,
            state: None,
        },
        descriptors: descriptors(environment)?,
        secret: environment.get("EDGEWARD_SECRET").map(str::to_owned),
        admin_token: environment.get(super::serve::ADMIN_TOKEN).map(str::parse).transpose()?,
        otlp: environment.get("EDGEWARD_OTLP").map(str::to_owned),
        drain_delay: environment.duration("EDGEWARD_DRAIN_DELAY", Duration::ZERO)?,
        max_series: environment.number("EDGEWARD_MAX_SERIES", DEFAULT_MAX_SERIES)?,
        drop_in: Some(drop_in),
        ..Settings::on_loopback(policy(environment)?)
    })
}

fn policy(environment: &Environment) -> Result<PolicySource> {
    let options = LoadOptions {
        merge_domains: environment.flag("MERGE_DOMAIN_CONFIG")?,
        as_reference: true,
        on_store_failure: environment.choice("EDGEWARD_ON_STORE_FAILURE", OnFailure::default(), &OnFailure::NAMES)?,
    };
    if environment.choice("CONFIG_TYPE", false, &[("FILE", false), ("GRPC_XDS_SOTW", true)])? {
        let holds_up_start = !environment.flag("FORCE_START_WITHOUT_INITIAL_CONFIG")?;
        return Ok(PolicySource::Xds { server: Box::new(xds::read(environment)?), options, holds_up_start });
    }
    let mut folder = PathBuf::from(environment.text("RUNTIME_ROOT", "/srv/runtime_data/current"));
    for (name, default) in [("RUNTIME_SUBDIRECTORY", ""), ("RUNTIME_APPDIRECTORY", "config")] {
        // A leading slash does not start again from the root.
        folder.push(environment.text(name, default).trim_start_matches('/'));
    }
    Ok(PolicySource::Runtime(folder, options))
}

fn descriptors(environment: &Environment) -> Result<DescriptorSettings> {
    let headers = [
        environment.text("LIMIT_LIMIT_HEADER", "RateLimit-Limit"),
        environment.text("LIMIT_REMAINING_HEADER", "RateLimit-Remaining"),
        environment.text("LIMIT_RESET_HEADER", "RateLimit-Reset"),
    ];
    Ok(DescriptorSettings {
        key_prefix: environment.text("CACHE_KEY_PREFIX", ""),
        shadow_mode: environment.flag("SHADOW_MODE")?,
        quota_mode: environment.flag("QUOTA_MODE")?,
        stop_increment_when_over: environment.flag("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT")?,
        local_cache_bytes: environment.amount("LOCAL_CACHE_SIZE_IN_BYTES", 0)?,
        jitter_seconds: environment.amount("EXPIRATION_JITTER_MAX_SECONDS", 300)?.try_into().unwrap_or(u32::MAX),
        near_limit_ratio: environment.number("NEAR_LIMIT_RATIO", 0.8)?,
        headers: environment.flag("LIMIT_RESPONSE_HEADERS_ENABLED")?.then_some(headers),
        dynamic_metadata: environment.flag("RESPONSE_DYNAMIC_METADATA")?,
        calendar_month: environment.flag("USE_CALENDAR_MONTH_RATE_LIMIT")?,
        sink: None,
    })
}

fn tls(environment: &Environment) -> Result<Option<TlsSettings>> {
    if !environment.flag("GRPC_SERVER_USE_TLS")? {
        return Ok(None);
    }
    let required = |name| environment.path(name).with_context(|| format!("GRPC_SERVER_USE_TLS needs {name}"));
    let client_ca = environment.path("GRPC_CLIENT_TLS_CACERT");
    Ok(Some(TlsSettings {
        cert: required("GRPC_SERVER_TLS_CERT")?,
        key: required("GRPC_SERVER_TLS_KEY")?,
        client_san: environment.get("GRPC_CLIENT_TLS_SAN").filter(|_| client_ca.is_some()).map(str::to_owned),
        client_ca,
    }))
}
