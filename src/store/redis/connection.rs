//! One connection to one Redis. It never reconnects, queues or retries by itself: after any fault
//! its owner drops it and opens another, so no write is sent twice and none is replayed later.

use std::time::Duration;

use bytes::Bytes;
use fred::error::{Error, ErrorKind};
use fred::prelude::{Builder, Client, ClientLike, Config, FromValue, LuaInterface, Value};
use fred::types::{ClusterHash, CustomCommand};
use futures_util::FutureExt;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::wire::{Batch, SCRIPT, SCRIPT_HASH};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Connection {
    client: Client,
    task: AbortHandle,
    closed: CancellationToken,
}

impl Connection {
    pub async fn open(config: &Config) -> Result<Self, Error> {
        let client = Builder::from_config(config.clone())
            .with_connection_config(|connection| {
                connection.connection_timeout = CONNECT_TIMEOUT;
                connection.internal_command_timeout = CONNECT_TIMEOUT;
                connection.max_command_attempts = 1;
                connection.reconnect_errors.clear();
                connection.tcp.nodelay = Some(true);
            })
            .build()?;
        // Listening first, or a quick refusal would be missed and taken for a timeout.
        let waiter = client.clone();
        let mut connected = std::pin::pin!(waiter.wait_for_connect());
        _ = connected.as_mut().now_or_never();
        let (task, closed) = (client.connect(), CancellationToken::new());
        let connection = Self { task: task.abort_handle(), closed: closed.clone(), client };
        tokio::spawn(async move {
            _ = task.await;
            closed.cancel();
        });
        within(CONNECT_TIMEOUT, connected).await?;
        Ok(connection)
    }

    /// Returns once the server has hung up. fred neither sends nor fails a command after that.
    pub async fn closed(&self) -> Error {
        self.closed.cancelled().await;
        Error::new(ErrorKind::IO, "the connection was closed")
    }

    /// fred's futures are 7 KB each. Boxed, they are not copied with every future around them.
    pub async fn run_batch(&self, batch: &Batch, is_asked: bool) -> Result<Bytes, Error> {
        if is_asked {
            return Box::pin(self.run_asked(batch)).await;
        }
        match Box::pin(self.client.evalsha(SCRIPT_HASH.as_str(), keys_of(batch), arguments_of(batch))).await {
            // Nothing ran, so this is no second write.
            Err(error) if error.details().starts_with("NOSCRIPT") => {
                Box::pin(self.client.eval(SCRIPT, keys_of(batch), arguments_of(batch))).await
            }
            reply => reply,
        }
    }

    /// ASKING holds for the next command alone, and a pipeline lets none come between.
    async fn run_asked(&self, batch: &Batch) -> Result<Bytes, Error> {
        let (pipeline, keys) = (self.client.pipeline(), keys_of(batch));
        pipeline.custom::<(), Value>(command("ASKING"), Vec::new()).await?;
        let head = [SCRIPT.into(), keys.len().to_string().into()];
        let words = head.into_iter().chain(keys.into_iter().map(Value::Bytes)).chain(arguments_of(batch));
        pipeline.custom::<(), Value>(command("EVAL"), words.collect()).await?;
        pipeline.last().await
    }

    /// For questions about the topology, which no caller waits for.
    pub async fn ask<T: FromValue>(&self, name: &'static str, arguments: &[&str]) -> Result<T, Error> {
        let reply = async {
            tokio::select! {
                reply = self.client.custom(command(name), arguments.to_vec()) => reply,
                error = self.closed() => Err(error),
            }
        };
        within(CONNECT_TIMEOUT, reply).await
    }

    pub async fn run(&self, script: &'static str, keys: &[&str], arguments: Vec<String>) -> Result<Value, Error> {
        self.client.eval(script, keys.to_vec(), arguments).await
    }
}

fn keys_of(batch: &Batch) -> Vec<Bytes> {
    batch.keys().collect()
}

fn arguments_of(batch: &Batch) -> Vec<Value> {
    batch.arguments().map(|bytes| Value::Bytes(bytes.into())).into()
}

fn command(name: &'static str) -> CustomCommand {
    CustomCommand::new_static(name, ClusterHash::Random, false)
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Not an `async fn`, which would hold `work` twice.
pub fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    let late = move |_| Error::new(ErrorKind::Timeout, format!("no answer within {} ms", limit.as_millis()));
    tokio::time::timeout(limit, work).map(move |timed| timed.map_err(late)?)
}
