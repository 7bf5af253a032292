//! A TCP proxy that can delay, hold back, cut and strand connections.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub struct Conduct {
    /// Where new connections go.
    pub target: SocketAddr,
    pub reply_delay: Duration,
    pub holds_replies: bool,
    /// The next EVALSHA is cut off at this point.
    pub cut: Option<Cut>,
    /// Connections before this number stay open and carry nothing.
    pub stranded: usize,
    pub connections: usize,
}

#[derive(Clone, Copy)]
pub enum Cut {
    WithinCommand,
    BeforeReply,
}

pub struct Proxy {
    pub address: SocketAddr,
    pub conduct: Arc<watch::Sender<Conduct>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let conduct = Conduct {
            target,
            reply_delay: Duration::ZERO,
            holds_replies: false,
            cut: None,
            stranded: 0,
            connections: 0,
        };
        let (address, conduct) = (listener.local_addr().unwrap(), Arc::new(watch::Sender::new(conduct)));
        let shared = conduct.clone();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let number = shared.borrow().connections;
                shared.send_modify(|conduct| conduct.connections += 1);
                relays.spawn(relay(client, number, shared.clone()));
            }
        });
        Self { address, conduct, _task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn set(&self, change: impl FnOnce(&mut Conduct)) {
        self.conduct.send_modify(change);
    }
}

async fn relay(client: TcpStream, number: usize, conduct: Arc<watch::Sender<Conduct>>) -> std::io::Result<()> {
    let target = conduct.borrow().target;
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let is_doomed = watch::Sender::new(false);
    let commands = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let mut cut = None;
            let command = buffer[..length].windows(7).position(|word| word == b"EVALSHA");
            if command.is_some() {
                conduct.send_modify(|conduct| cut = conduct.cut.take());
            }
            match cut {
                Some(Cut::WithinCommand) => {
                    return to_server.write_all(&buffer[..length.min(command.unwrap() + 60)]).await;
                }
                Some(Cut::BeforeReply) => _ = is_doomed.send_replace(true),
                None => {}
            }
            if conduct.borrow().stranded <= number {
                to_server.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    let replies = async {
        let (mut buffer, mut changes) = (vec![0; 1 << 16], conduct.subscribe());
        while from_server.peek(&mut buffer).await? > 0 && !*is_doomed.borrow() {
            let delay = changes.wait_for(|conduct| !conduct.holds_replies).await.unwrap().reply_delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let length = from_server.read(&mut buffer).await?;
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = commands => ended,
        ended = replies => ended,
    }
}
