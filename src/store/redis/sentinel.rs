//! Follows the primary that the Sentinels name.
//!
//! Each is asked all the time, not only after a fault: a primary that has been replaced may go on
//! taking writes, and a Sentinel that is cut off may go on naming it. The newest epoch wins.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fred::error::{Error, ErrorKind};
use fred::types::config::{Server, ServerConfig};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::RedisError;
use super::connection::Connection;
use super::dialer::{Dialer, over_tcp};
use super::health::{Complaints, Health};
use super::route::Address;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

struct Sentinels {
    dialer: Dialer,
    name: String,
    /// The epoch and primary of each Sentinel that is answering.
    views: Mutex<HashMap<Server, (u64, Server)>>,
    primary: watch::Sender<Option<ServerConfig>>,
    complaints: Complaints,
}

/// Returns after one try at each Sentinel. They are asked for as long as the address is held.
pub async fn follow(
    servers: Vec<Server>,
    name: String,
    dialer: Dialer,
    health: &Health,
) -> Result<Address, RedisError> {
    let (primary, address) = watch::channel(None);
    let complaints = health.complaints("a Sentinel does not name the primary: a failover may go unnoticed");
    let sentinels = Arc::new(Sentinels { dialer, name, views: Mutex::default(), primary, complaints });
    let first_tries = join_all(servers.iter().map(|server| sentinels.poll(server, None))).await;
    RedisError::among(first_tries.iter().filter_map(|tried| tried.as_ref().err().cloned()))?;
    for (server, first_try) in servers.into_iter().zip(first_tries) {
        tokio::spawn(sentinels.clone().keep_polling(server, first_try));
    }
    Ok(address)
}

impl Sentinels {
    async fn keep_polling(self: Arc<Self>, server: Server, mut polled: Result<Connection, Error>) {
        while !self.primary.is_closed() {
            let connection = polled.inspect_err(|error| self.complaints.add(&server.to_string(), error)).ok();
            tokio::time::sleep(POLL_INTERVAL).await;
            polled = self.poll(&server, connection).await;
        }
    }

    async fn poll(&self, server: &Server, connection: Option<Connection>) -> Result<Connection, Error> {
        let answer = self.ask(server, connection).await;
        let mut views = self.views.lock();
        let (connection, view) = answer.inspect_err(|_| drop(views.remove(server)))?;
        views.insert(server.clone(), view);
        self.primary.send_if_modified(|primary| {
            let is_current = |server: &Server| *primary == Some(over_tcp(server.clone()));
            let newest = views.values().max_by_key(|(epoch, server)| (*epoch, is_current(server)));
            let Some((_, promoted)) = newest.filter(|(_, server)| !is_current(server)) else { return false };
            *primary = Some(over_tcp(promoted.clone()));
            true
        });
        Ok(connection)
    }

    async fn ask(&self, server: &Server, connection: Option<Connection>) -> Result<(Connection, (u64, Server)), Error> {
        let connection = match connection {
            Some(connection) => connection,
            None => self.dialer.dial_tcp(server).await?,
        };
        // The address in this reply lags behind its epoch during a failover; that of the next does not.
        let state: HashMap<String, String> = connection.ask("SENTINEL", &["MASTER", &self.name]).await?;
        let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        let epoch = epoch.ok_or_else(|| Error::new(ErrorKind::Parse, "the reply has no epoch"))?;
        let (host, port): (String, u16) = connection.ask("SENTINEL", &["GET-MASTER-ADDR-BY-NAME", &self.name]).await?;
        Ok((connection, (epoch, Server::new(host, port))))
    }
}
