//! The shards' ports. They are bound first, so that one in use fails at once, and opened only after
//! recovery.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use tokio::net::TcpSocket;

const LISTEN_BACKLOG: u32 = 4096;
/// How often the kernel is asked for a port that has free ones after it.
const PICKS_MAX: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}{}: {cause}. Free that address, or choose another with --{flag}", whose(*.shard))]
pub struct PortError {
    address: SocketAddr,
    shard: usize,
    cause: io::Error,
    flag: &'static str,
}

impl PortError {
    pub fn for_replicas(self) -> Self {
        let flag = "replication-listen";
        Self { flag, ..self }
    }
}

fn whose(shard: usize) -> String {
    match shard {
        0 => String::new(),
        _ => format!(", the port of shard {shard}"),
    }
}

pub struct Ports {
    /// That of shard 0, as the kernel has picked it if the port was 0.
    pub first: SocketAddr,
    sockets: Vec<TcpSocket>,
}

impl Ports {
    pub fn bind(address: SocketAddr, shards: usize) -> Result<Self, PortError> {
        let retries = if address.port() == 0 { PICKS_MAX } else { 0 };
        let mut attempts = (0..retries).map(|_| Self::bind_from(address, shards));
        (attempts.find(Result::is_ok)).unwrap_or_else(|| Self::bind_from(address, shards))
    }

    fn bind_from(first: SocketAddr, shards: usize) -> Result<Self, PortError> {
        let sockets = Vec::new();
        let mut ports = Self { first, sockets };
        for shard in 0..shards {
            let bound = ports.bind_next(first.port() == 0);
            bound.map_err(|cause| ports.error(shard, cause))?;
        }
        Ok(ports)
    }

    /// `is_picked` says that the kernel has picked the first port, so any others would do as well.
    fn bind_next(&mut self, is_picked: bool) -> io::Result<()> {
        let port = self.first.port().checked_add(self.sockets.len() as u16);
        let mut address = self.first;
        address.set_port(port.ok_or(ErrorKind::AddrNotAvailable)?);
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        // With this option a bind succeeds beside a socket that is bound and does not listen yet.
        socket.set_reuseaddr(!is_picked)?;
        socket.bind(address)?;
        if self.sockets.is_empty() {
            self.first = socket.local_addr()?;
        }
        self.sockets.push(socket);
        Ok(())
    }

    /// Needs a runtime.
    pub fn open(mut self) -> Result<Vec<TcpListener>, PortError> {
        let sockets = std::mem::take(&mut self.sockets).into_iter().enumerate();
        let open = |(shard, socket): (usize, TcpSocket)| {
            // Connections inherit the option, and would otherwise keep a restart off the port.
            let listener = socket
                .set_reuseaddr(true)
                .and_then(|()| socket.listen(LISTEN_BACKLOG)?.into_std());
            listener.map_err(|cause| self.error(shard, cause))
        };
        sockets.map(open).collect()
    }

    fn error(&self, shard: usize, cause: io::Error) -> PortError {
        let port = self.first.port().saturating_add(shard as u16);
        let address = SocketAddr::new(self.first.ip(), port);
        PortError {
            address,
            shard,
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
