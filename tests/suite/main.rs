//! Every integration test, in one binary so that it is linked once.

#[macro_use]
mod support;

mod algorithms;
mod binary;
mod built_in;
mod callers;
mod descriptors;
mod django;
mod fallback;
mod lockout;
mod matching;
mod parity;
mod policy_examples;
mod probes;
mod reload;
mod replicas;
mod replies;
mod simulation;
mod stores;
mod widget;
mod xds;
