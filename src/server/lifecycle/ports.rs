//! A server listens on its server port. With several shards, each shard also has a port. The ports
//! are bound first, so that a port in use fails the start at once, and they accept connections only
//! after recovery.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use tokio::net::TcpSocket;

const LISTEN_BACKLOG: u32 = 4096;
/// How many ephemeral ports are tried, to find one that is followed by enough free ports.
const EPHEMERAL_ATTEMPTS_MAX: usize = 100;

/// A port could not be bound or opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}{}: {cause}. Free that address, or choose another with --{flag}", shard_suffix(*.offset))]
pub struct PortError {
    address: SocketAddr,
    /// How far the port is from the server port.
    offset: usize,
    cause: io::Error,
    flag: &'static str,
}

impl PortError {
    pub fn for_replicas(self) -> Self {
        let flag = "replication-listen";
        Self { flag, ..self }
    }
}

fn shard_suffix(offset: usize) -> String {
    match offset {
        0 => String::new(),
        _ => format!(", the port of shard {}", offset - 1),
    }
}

/// A server's bound sockets, on consecutive ports.
pub struct Ports {
    /// The server's address, with the port that the kernel has picked if port 0 was asked for.
    pub first: SocketAddr,
    sockets: Vec<TcpSocket>,
}

impl Ports {
    pub fn bind(address: SocketAddr, shards: usize) -> Result<Self, PortError> {
        let retries = if address.port() == 0 {
            EPHEMERAL_ATTEMPTS_MAX
        } else {
            0
        };
        let mut attempts = (0..retries).map(|_| Self::bind_from(address, shards));
        attempts
            .find(Result::is_ok)
            .unwrap_or_else(|| Self::bind_from(address, shards))
    }

    fn bind_from(first: SocketAddr, shards: usize) -> Result<Self, PortError> {
        let sockets = Vec::new();
        let mut ports = Self { first, sockets };
        for offset in 0..crate::config::port_count(shards) {
            let bound = ports.bind_next(first.port() == 0);
            bound.map_err(|cause| ports.error(offset, cause))?;
        }
        Ok(ports)
    }

    /// Binds the next port. `is_ephemeral` says that the kernel has picked the first port,
    /// so that any other range would do as well.
    fn bind_next(&mut self, is_ephemeral: bool) -> io::Result<()> {
        let port = self.first.port().checked_add(self.sockets.len() as u16);
        let mut address = self.first;
        address.set_port(port.ok_or(ErrorKind::AddrNotAvailable)?);
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        // With this option a bind succeeds beside a socket that is bound and does not listen yet.
        socket.set_reuseaddr(!is_ephemeral)?;
        socket.bind(address)?;
        if self.sockets.is_empty() {
            self.first = socket.local_addr()?;
        }
        self.sockets.push(socket);
        Ok(())
    }

    /// Starts listening on all ports. This must be called within a tokio runtime.
    pub fn listen(mut self) -> Result<Vec<TcpListener>, PortError> {
        let sockets = std::mem::take(&mut self.sockets).into_iter().enumerate();
        let listen = |(offset, socket): (usize, TcpSocket)| {
            // Connections inherit the option, and would otherwise keep a restart off the port.
            let listener = socket
                .set_reuseaddr(true)
                .and_then(|()| socket.listen(LISTEN_BACKLOG)?.into_std());
            listener.map_err(|cause| self.error(offset, cause))
        };
        sockets.map(listen).collect()
    }

    fn error(&self, offset: usize, cause: io::Error) -> PortError {
        let port = self.first.port().saturating_add(offset as u16);
        let address = SocketAddr::new(self.first.ip(), port);
        PortError {
            address,
            offset,
            cause,
            flag: "address",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn picked_ports_are_not_shared_with_a_server_that_is_starting_too() {
        let picked = Ports::bind("127.0.0.1:0".parse().unwrap(), 2).unwrap();
        let second = SocketAddr::new(picked.first.ip(), picked.first.port() + 1);
        let refusal = Ports::bind(second, 1).err().unwrap();
        assert_eq!(refusal.cause.kind(), ErrorKind::AddrInUse);
    }
}
