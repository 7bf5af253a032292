//! Redis URLs. They may list several hosts, which a general parser refuses. No error quotes one.

use std::path::PathBuf;

use fred::types::config::Server;
use percent_encoding::percent_decode_str;

use super::RedisError;

const SCHEMES: &str = "begin it with redis://, redis-sentinel:// or redis-cluster:// (rediss for TLS), or unix://";
const HOSTS: &str = "write each server as host or host:port, and percent-encode a password";
const DATABASE: &str = "the database must be a number from 0 to 255, and a Cluster has only 0";

#[derive(Debug, PartialEq)]
pub enum Topology {
    Socket(PathBuf),
    Single(Server),
    Sentinel { sentinels: Vec<Server>, name: String },
    Cluster(Vec<Server>),
}

pub struct RedisUrl {
    pub topology: Topology,
    pub is_tls: bool,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<u8>,
}

impl RedisUrl {
    pub fn parse(url: &str) -> Result<Self, RedisError> {
        Self::read(url.trim()).map_err(RedisError::Url)
    }

    fn read(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = if url.starts_with('/') { ("unix", url) } else { url.split_once("://").ok_or(SCHEMES)? };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (topology, database) = match scheme {
            "unix" | "redis+unix" => {
                let (path, database) = path.split_once("?db=").unwrap_or((path, ""));
                let path = decode(path)?.filter(|_| matches!(hosts, "" | "localhost"));
                (Topology::Socket(path.ok_or("write a socket as unix:///path/to/redis.sock")?.into()), database)
            }
            "redis" | "rediss" => (Topology::Single(server(hosts, 6379).ok_or(HOSTS)?), path),
            "redis-cluster" | "rediss-cluster" => (Topology::Cluster(servers(hosts, 6379)?), path),
            "redis-sentinel" | "rediss-sentinel" => {
                let path = path.trim_start_matches('/');
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                let name = decode(name)?.ok_or("name the primary, as in redis-sentinel://host:26379/mymaster")?;
                (Topology::Sentinel { sentinels: servers(hosts, 26379)?, name }, database)
            }
            _ => return Err(SCHEMES),
        };
        let database = match database.trim_matches('/') {
            "" | "0" => None,
            _ if matches!(topology, Topology::Cluster(_)) => return Err(DATABASE),
            number => Some(number.parse().map_err(|_| DATABASE)?),
        };
        let is_tls = scheme.starts_with("rediss");
        Ok(Self { topology, is_tls, user: decode(user)?, password: decode(password)?, database })
    }
}

fn decode(text: &str) -> Result<Option<String>, &'static str> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| "a percent-encoded part is not UTF-8")?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

fn servers(list: &str, default_port: u16) -> Result<Vec<Server>, &'static str> {
    list.split(',').map(|text| server(text.trim(), default_port).ok_or(HOSTS)).collect()
}

fn server(text: &str, default_port: u16) -> Option<Server> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
    is_host.then(|| Server::new(host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        let (a, b) = (|port| Server::new("a", port), Server::new("::1", 7));
        let sentinel = Topology::Sentinel { sentinels: vec![a(26379), b.clone()], name: "main".into() };
        for (text, topology, is_tls, database) in [
            ("redis://a", Topology::Single(a(6379)), false, None),
            ("rediss://[::1]:7/3", Topology::Single(b.clone()), true, Some(3)),
            ("rediss-sentinel://a,[::1]:7/main/2", sentinel, true, Some(2)),
            ("redis-cluster://a:1,[::1]:7/", Topology::Cluster(vec![a(1), b]), false, None),
            ("unix://:p@/run/r.sock?db=1", Topology::Socket("/run/r.sock".into()), false, Some(1)),
            ("/run/r.sock", Topology::Socket("/run/r.sock".into()), false, None),
        ] {
            let url = RedisUrl::parse(text).unwrap();
            assert_eq!((url.topology, url.is_tls, url.database), (topology, is_tls, database), "{text}");
        }
        let url = RedisUrl::parse("redis://me:p%2F:@x@a").unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("me"), Some("p/:@x")));
    }

    #[test]
    fn a_faulty_url_is_refused_without_being_quoted() {
        let faulty = "hunter2 http://hunter2 redis://:hunter2@ redis://:hunter2/x@a redis://a,hunter2 redis://a/256 \
                      redis-sentinel://:hunter2@a redis-cluster://a/1 unix://hunter2/x redis://a?password=hunter2";
        for text in faulty.split_whitespace() {
            assert!(RedisUrl::parse(text).is_err_and(|error| !error.to_string().contains("hunter2")), "{text}");
        }
    }
}
