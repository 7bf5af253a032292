//! Opens listening sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UnixListener, UnixStream};

const BACKLOG: i32 = 1_024;

/// `::` takes IPv4 too, and only IPv4 on a host without IPv6. `setting` names the address in an error.
pub fn tcp(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    match bind(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != io::ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    }
    .with_context(|| format!("cannot listen on {address} (choose another address with {setting})"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Replaces a socket that an earlier process left behind, but no other file, and none that is in use.
pub async fn unix(path: &Path, setting: &str) -> anyhow::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        _ = std::fs::remove_file(path);
    }
    UnixListener::bind(path)
        .with_context(|| format!("cannot listen on {} (choose another path with {setting})", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_left_behind_is_replaced_but_a_live_one_or_a_file_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
        let first = unix(&socket, "GRPC_UDS").await.unwrap();
        assert!(unix(&socket, "GRPC_UDS").await.is_err());
        drop(first);
        assert!(unix(&socket, "GRPC_UDS").await.is_ok());

        std::fs::write(&file, "kept").unwrap();
        assert!(unix(&file, "GRPC_UDS").await.is_err());
        assert_eq!(std::fs::read_to_string(file).unwrap(), "kept");
    }
}
