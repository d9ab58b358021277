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
            let bound = ports.bind_next();
            bound.map_err(|cause| ports.error(shard, cause))?;
        }
        Ok(ports)
    }

    fn bind_next(&mut self) -> io::Result<()> {
        let port = self.first.port().checked_add(self.sockets.len() as u16);
        let mut address = self.first;
        address.set_port(port.ok_or(ErrorKind::AddrNotAvailable)?);
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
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
            let listener = socket.listen(LISTEN_BACKLOG).and_then(|it| it.into_std());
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
