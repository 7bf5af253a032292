//! The variables of envoyproxy/ratelimit that have no effect here. None of them bears on a decision.

use super::environment::Environment;

/// Each reason, and the names that it holds for.
const IGNORED: [(&str, &str); 7] = [
    (
        "one connection carries all commands, in batches",
        "REDIS_POOL_SIZE REDIS_POOL_ON_EMPTY_BEHAVIOR REDIS_PIPELINE_WINDOW REDIS_PIPELINE_LIMIT \
         REDIS_CLUSTER_PIPELINE_PARALLELISM",
    ),
    (
        "a Redis that fails is retried for ever; EDGEWARD_REDIS_TIMEOUT bounds each command",
        "REDIS_TIMEOUT REDIS_STARTUP_INITIAL_INTERVAL REDIS_STARTUP_MAX_INTERVAL REDIS_STARTUP_MAX_ELAPSED_TIME \
         REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR",
    ),
    ("to check clients' certificates, set GRPC_CLIENT_TLS_CACERT", "GRPC_SERVER_TLS_CA_CERT"),
    (
        "the xDS client has its own back-off and size limit",
        "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL XDS_CLIENT_BACKOFF_INITIAL_INTERVAL \
         XDS_CLIENT_BACKOFF_MAX_INTERVAL XDS_CLIENT_BACKOFF_RANDOM_FACTOR XDS_CLIENT_BACKOFF_JITTER \
         XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES",
    ),
    (
        "memcache is not supported",
        "MEMCACHE_HOST_PORT MEMCACHE_MAX_IDLE_CONNS MEMCACHE_SRV MEMCACHE_SRV_REFRESH MEMCACHE_TLS \
         MEMCACHE_TLS_CACERT MEMCACHE_TLS_CLIENT_CERT MEMCACHE_TLS_CLIENT_KEY MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION",
    ),
    (
        "to export traces, set EDGEWARD_OTLP",
        "TRACING_ENABLED TRACING_SERVICE_NAME TRACING_SERVICE_NAMESPACE TRACING_SERVICE_INSTANCE_ID \
         TRACING_EXPORTER_PROTOCOL TRACING_SAMPLING_RATE",
    ),
    (
        "it is a flag of `edgeward serve`; use the variables of envoyproxy/ratelimit",
        "EDGEWARD_POLICY EDGEWARD_LISTEN EDGEWARD_HTTP EDGEWARD_REDIS EDGEWARD_LOG_FORMAT EDGEWARD_LOG_LEVEL \
         EDGEWARD_TLS_CERT EDGEWARD_TLS_KEY EDGEWARD_TLS_CLIENT_CA EDGEWARD_TLS_CLIENT_SAN \
         EDGEWARD_REDIS_USER EDGEWARD_REDIS_PASSWORD EDGEWARD_REDIS_PASSWORD_FILE EDGEWARD_REDIS_SENTINEL_USER \
         EDGEWARD_REDIS_SENTINEL_PASSWORD EDGEWARD_REDIS_SENTINEL_PASSWORD_FILE EDGEWARD_REDIS_CA EDGEWARD_REDIS_CERT \
         EDGEWARD_REDIS_KEY EDGEWARD_REDIS_ANY_NAME",
    ),
];

/// One for each such variable that is set.
pub fn warnings(environment: &Environment) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut check = |name: &str, reason: &str| {
        warnings.extend(environment.get(name).map(|_| format!("{name} has no effect: {reason}")));
    };
    for (reason, names) in IGNORED {
        for name in names.split_whitespace() {
            check(name, reason);
            if let Some(rest) = name.strip_prefix("REDIS_") {
                check(&format!("REDIS_PERSECOND_{rest}"), reason);
            }
        }
    }
    if !environment.flag("GRPC_SERVER_USE_TLS").unwrap_or_default() {
        for name in ["GRPC_SERVER_TLS_CERT", "GRPC_SERVER_TLS_KEY", "GRPC_CLIENT_TLS_CACERT", "GRPC_CLIENT_TLS_SAN"] {
            check(name, "set GRPC_SERVER_USE_TLS=true too");
        }
    } else if environment.get("GRPC_CLIENT_TLS_CACERT").is_none() {
        check("GRPC_CLIENT_TLS_SAN", "set GRPC_CLIENT_TLS_CACERT too");
    }
    warnings
}
