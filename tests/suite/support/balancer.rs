//! A TCP balancer for HTTP/2, which, like a Kubernetes Service, chooses once for each connection.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const GOAWAY: u8 = 7;

#[derive(Default)]
struct State {
    backends: Mutex<Vec<SocketAddr>>,
    sent_away: AtomicUsize,
}

pub struct Balancer {
    pub address: SocketAddr,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

impl Balancer {
    pub async fn start(first: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<State>::default());
        state.backends.lock().push(first);
        Self { address, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, state.clone()))), state }
    }

    pub fn add(&self, backend: SocketAddr) {
        self.state.backends.lock().push(backend);
    }

    /// The connections on which a backend has sent a GOAWAY.
    pub fn sent_away(&self) -> usize {
        self.state.sent_away.load(SeqCst)
    }
}

async fn serve(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let backends = state.backends.lock();
        connections.spawn(relay(client, backends[connections.len() % backends.len()], state.clone()));
    }
}

async fn relay(client: TcpStream, backend: SocketAddr, state: Arc<State>) -> io::Result<()> {
    let server = TcpStream::connect(backend).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let up = async move { tokio::io::copy(&mut from_client, &mut to_server).await };
    let down = async move {
        let (mut head, mut is_sent_away) = ([0; 9], false);
        while from_server.read_exact(&mut head).await.is_ok() {
            let mut frame = head.to_vec();
            frame.resize(9 + u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize, 0);
            from_server.read_exact(&mut frame[9..]).await?;
            to_client.write_all(&frame).await?;
            if head[3] == GOAWAY && !std::mem::replace(&mut is_sent_away, true) {
                state.sent_away.fetch_add(1, SeqCst);
            }
        }
        Ok(())
    };
    tokio::join!(up, down).1
}
