//! These only read settings. Nothing is started.

use super::*;
use crate::stats::Export;

/// From `NAME=value NAME=value`.
fn environment(variables: &str) -> Environment {
    variables.split_whitespace().map(|variable| variable.split_once('=').unwrap()).collect()
}

fn read(variables: &str) -> Settings {
    settings(&environment(variables)).unwrap()
}

#[test]
fn the_defaults_are_those_of_envoyproxy_ratelimit() {
    let settings = read("");
    let drop_in = settings.drop_in.unwrap();
    let addresses = [settings.listen, settings.http, drop_in.debug].map(|address| address.to_string());
    assert_eq!(addresses, ["[::]:8081", "[::]:8080", "[::]:6070"]);
    assert_eq!(settings.policy.name(), "/srv/runtime_data/current/config");
    assert_eq!(settings.store.redis.unwrap().url, "unix:///var/run/nutcracker/ratelimit.sock");
    assert_eq!((settings.descriptors.jitter_seconds, settings.descriptors.near_limit_ratio), (300, 0.8));
    let Export::Statsd(statsd) = drop_in.stats.export else { panic!("statsd is the default") };
    assert_eq!((&*statsd.host, statsd.port, statsd.interval.as_secs()), ("localhost", 8125, 10));

    let export = read("USE_STATSD=0 USE_PROMETHEUS=t").drop_in.unwrap().stats.export;
    let Export::Prometheus(prometheus) = export else { panic!("Prometheus was asked for") };
    assert_eq!((&*prometheus.address.to_string(), &*prometheus.path), ("[::]:9090", "/metrics"));
    assert!(matches!(read("DISABLE_STATS=true").drop_in.unwrap().stats.export, Export::None));
}

#[test]
fn both_wildcard_hosts_mean_every_address() {
    let settings = read("HOST=:: GRPC_HOST=0.0.0.0 GRPC_PORT=1");
    assert_eq!([settings.http.to_string(), settings.listen.to_string()], ["[::]:8080", "[::]:1"]);
}

#[test]
fn each_counting_variable_sets_its_own_setting() {
    let flags = [
        "SHADOW_MODE",
        "QUOTA_MODE",
        "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT",
        "RESPONSE_DYNAMIC_METADATA",
        "USE_CALENDAR_MONTH_RATE_LIMIT",
    ];
    for flag in flags {
        let set = read(&format!("{flag}=True")).descriptors;
        let on =
            [set.shadow_mode, set.quota_mode, set.stop_increment_when_over, set.dynamic_metadata, set.calendar_month];
        assert_eq!(on, flags.map(|other| other == flag));
    }
    let set = read("LOCAL_CACHE_SIZE_IN_BYTES=9 EXPIRATION_JITTER_MAX_SECONDS=-1 NEAR_LIMIT_RATIO=0.5").descriptors;
    assert_eq!((set.local_cache_bytes, set.jitter_seconds, set.near_limit_ratio, set.headers), (9, 0, 0.5, None));
    let set = read("LIMIT_RESPONSE_HEADERS_ENABLED=1 LIMIT_REMAINING_HEADER=Left").descriptors;
    assert_eq!(set.headers.unwrap(), ["RateLimit-Limit", "Left", "RateLimit-Reset"]);
}

#[test]
fn durations_are_read_as_go_writes_them() {
    let read = |text| environment(&format!("T={text}")).duration("T", Duration::MAX).ok().map(|time| time.as_micros());
    for (text, micros) in [("0", 0), ("150us", 150), ("1.5ms", 1_500), ("1m30s", 90_000_000), ("1h", 3_600_000_000)] {
        assert_eq!(read(text), Some(micros), "{text}");
    }
    for text in ["5", "s", "-1s", "1d", "1..2s", "1é", "99999999999999999999h"] {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn a_redis_url_may_be_an_address_a_path_or_a_url() {
    for (variables, url) in [
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=redis:6379 REDIS_TYPE=Single", "redis://redis:6379"),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=[::1]:1 REDIS_TLS=true", "rediss://[::1]:1"),
        ("REDIS_URL=/run/redis.sock", "unix:///run/redis.sock"),
        ("REDIS_URL=redis://redis/2", "redis://redis/2"),
        ("REDIS_TYPE=CLUSTER REDIS_URL=a:1,b:2", "redis-cluster://a:1,b:2"),
        ("REDIS_TYPE=sentinel REDIS_URL=main,a:1,b:2", "redis-sentinel://a:1,b:2/main"),
    ] {
        assert_eq!(read(variables).store.redis.unwrap().url, url);
    }
}

#[test]
fn a_variable_that_cannot_be_honoured_is_named_in_the_error() {
    for (variables, named) in [
        ("SHADOW_MODE=yes", "SHADOW_MODE"),
        ("PORT=70000", "PORT"),
        ("CONFIG_TYPE=ETCD", "CONFIG_TYPE"),
        ("REDIS_TYPE=ring", "REDIS_TYPE"),
        ("REDIS_TLS=true", "REDIS_TLS"),
        ("REDIS_PERSECOND=true REDIS_PERSECOND_TYPE=sentinel", "REDIS_PERSECOND_URL"),
        ("REDIS_URL=redis:6379", "REDIS_SOCKET_TYPE=tcp"),
        ("USE_PROMETHEUS=true", "USE_STATSD"),
        ("USE_STATSD=false USE_PROMETHEUS=true PROMETHEUS_ADDR=9090", "PROMETHEUS_ADDR"),
        ("USE_STATSD=false USE_DOG_STATSD=true USE_DOG_STATSD_MOGRIFIERS=a", "DOG_STATSD_MOGRIFIER_A_PATTERN"),
        ("STATS_FLUSH_INTERVAL=0", "STATS_FLUSH_INTERVAL"),
        ("EXTRA_TAGS=zone", "EXTRA_TAGS"),
        ("GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=c", "GRPC_SERVER_TLS_KEY"),
        ("EDGEWARD_ON_STORE_FAILURE=shrug", "EDGEWARD_ON_STORE_FAILURE"),
    ] {
        let error = settings(&environment(variables)).err().expect(variables).to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn client_checks_follow_their_variables() {
    let server = "GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k GRPC_CLIENT_TLS_SAN=envoy";
    let tls = read(&format!("{server} GRPC_CLIENT_TLS_CACERT=ca")).grpc.tls.unwrap();
    assert_eq!((tls.client_ca, tls.client_san), (Some("ca".into()), Some("envoy".into())));
    assert_eq!(read(server).grpc.tls.unwrap().client_san, None);
    assert!(ignored::warnings(&environment(server))[0].starts_with("GRPC_CLIENT_TLS_SAN has no effect"));
}

#[test]
fn only_the_ignored_variables_of_envoyproxy_ratelimit_are_named() {
    let set = environment("REDIS_PERSECOND_POOL_SIZE=1 TRACING_ENABLED=true REDIS_SERVICE_HOST=x REDIS_TIMEOUT=");
    let warnings = ignored::warnings(&set);
    let names: Vec<_> = warnings.iter().map(|warning| warning.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["REDIS_PERSECOND_POOL_SIZE", "TRACING_ENABLED"]);
}
