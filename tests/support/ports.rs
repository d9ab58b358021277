//! A test reserves consecutive ports, which stay its own even while its server is down.

use std::io::Result;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with, sockopt,
};

use super::server::poll;

/// Reserved ports are bound but never listened on. A server can therefore bind them too, while the
/// kernel assigns them to nobody else.
pub struct Ports {
    pub first: SocketAddr,
    _sockets: Vec<OwnedFd>,
}

impl Ports {
    pub fn reserve(count: u16) -> Result<Self> {
        poll("free ports", || {
            let mut sockets = vec![bind_port(0)?];
            let first = SocketAddr::try_from(getsockname(&sockets[0])?)?;
            sockets.extend(
                (1..count).map_while(|offset| bind_port(first.port().checked_add(offset)?).ok()),
            );
            let is_whole = sockets.len() == usize::from(count);
            Ok(is_whole.then_some(Self {
                first,
                _sockets: sockets,
            }))
        })
    }
}

/// Binds a port. `SO_REUSEADDR` is set only after the bind, so the bind fails on a port that
/// another test has reserved.
fn bind_port(port: u16) -> Result<OwnedFd> {
    let socket = socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(socket)
}
