//! Rate limits and login defence for Envoy. ARCHITECTURE.md has the map.

pub mod admin;
pub mod app;
pub mod cli;
pub mod clock;
pub mod credentials;
pub mod engine;
pub mod explain;
pub mod grpc;
pub mod http;
pub mod limit;
pub mod listen;
pub mod policy;
pub mod proxy;
pub mod reload;
pub mod replay;
pub mod stats;
pub mod store;
pub mod telemetry;
