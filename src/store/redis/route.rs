//! Where a lane connects, and how it proves there that it can write.

use std::sync::Arc;

use fred::error::{Error, ErrorKind};
use fred::types::config::ServerConfig;
use tokio::sync::watch;

use super::RedisSettings;
use super::cluster::{Redirect, Shard};
use super::connection::{Connection, within};
use super::dialer::Dialer;
use super::health::Health;
use super::roster::{MAIN_KEY, Roster};
use crate::store::KEY_PREFIX;
use crate::telemetry::Metrics;

/// What all lanes to one deployment of Redis have in common.
pub struct Deployment {
    pub settings: RedisSettings,
    pub dialer: Dialer,
    pub roster: Arc<Roster>,
    pub health: Arc<Health>,
    pub metrics: Metrics,
}

/// Nothing until a Sentinel has named the primary.
pub type Address = watch::Receiver<Option<ServerConfig>>;

pub fn fixed(server: ServerConfig) -> Address {
    watch::channel(Some(server)).1
}

pub struct Route {
    pub deployment: Arc<Deployment>,
    pub address: Address,
    pub shard: Option<Shard>,
}

impl Route {
    pub async fn connect(&mut self) -> Result<Connection, Error> {
        let server = self.address.borrow_and_update().clone();
        let server = server.ok_or_else(|| Error::new(ErrorKind::Sentinel, "no Sentinel has named the primary"))?;
        let connection = self.deployment.dialer.dial(server).await?;
        self.answer_roll_call(&connection).await?;
        Ok(connection)
    }

    /// Returns once the server last connected to is no longer the primary. It may not know that itself.
    pub async fn superseded(&self) -> Error {
        match self.address.clone().changed().await {
            Ok(()) => Error::new(ErrorKind::Sentinel, "another server has been promoted"),
            Err(_) => std::future::pending().await,
        }
    }

    pub async fn answer_roll_call(&self, connection: &Connection) -> Result<(), Error> {
        let Deployment { settings, roster, .. } = &*self.deployment;
        let Some(shard) = &self.shard else {
            // A second key, in another slot, exposes a node of a Cluster that was given as a single server.
            return within(settings.timeout, roster.report(connection, &[MAIN_KEY, KEY_PREFIX])).await;
        };
        // A node that is being given its first slot has nowhere to write yet.
        let Some(key) = shard.roster_key() else { return Ok(()) };
        match within(settings.timeout, roster.report(connection, &[&key])).await {
            Err(error) if Redirect::of(&error).is_some() => Ok(()),
            reported => reported,
        }
    }

    pub fn name(&self) -> String {
        match &*self.address.borrow() {
            Some(ServerConfig::Centralized { server }) => server.to_string(),
            Some(ServerConfig::Unix { path }) => path.display().to_string(),
            _ => "unknown".into(),
        }
    }
}
