//! Every integration test, in one binary so that it is linked once.

#[macro_use]
mod support;

mod admin;
mod algorithms;
mod binary;
mod blocks;
mod bounds;
mod built_in;
mod callers;
mod chaos_redis;
mod chaos_replica;
mod concurrency;
mod cost;
mod defences;
mod deployment;
mod descriptors;
mod django;
mod drop_in;
mod envoy_gateway;
mod examples;
mod facts;
mod fallback;
mod gateway;
mod generated;
mod lockout;
mod manual;
mod matching;
mod parity;
mod plans;
mod policy_examples;
mod probes;
mod queue;
mod redis;
mod reload;
mod replicas;
mod replies;
mod schema;
mod simulation;
mod state;
mod stores;
mod tls;
mod traces;
mod widget;
mod xds;
