//! Envoy's gRPC APIs. No other module knows Envoy's types.

mod access_log;
mod authz;
mod bridge;
mod calls;
mod codec;
mod connection;
mod echo;
mod json;
pub mod offline;
mod rate_limit;
mod server;
mod tls;
mod unary;
pub mod xds;

pub use authz::ClientIpFrom;
pub use connection::ConnectionAge;
pub use json::{JsonApi, JsonError};
pub use server::{DEFAULT_MAX_CONNECTIONS, GrpcSettings, Listener, Server};
pub use tls::{Tls, TlsSettings};

/// Generated from proto/.
mod wire {
    pub const REFLECTION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/reflection.bin"));

    pub mod ratelimit {
        tonic::include_proto!("envoy.service.ratelimit.v3");
    }
    pub mod auth {
        tonic::include_proto!("envoy.service.auth.v3");
    }
    pub mod accesslog {
        tonic::include_proto!("envoy.service.accesslog.v3");
    }
}
