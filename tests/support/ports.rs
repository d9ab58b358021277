//! Ports in a row that stay a test's own while its server is down.

use std::io::Result;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with, sockopt,
};

use super::server::poll;

/// They are bound and never listen, so a server can bind them too, and the kernel picks none.
pub struct Ports {
    pub first: SocketAddr,
    _sockets: Vec<OwnedFd>,
}

impl Ports {
    pub fn reserve(count: u16) -> Result<Self> {
        poll("free ports", || {
            let mut sockets = vec![bound(0)?];
            let first = SocketAddr::try_from(getsockname(&sockets[0])?)?;
            sockets.extend((1..count).map_while(|it| bound(first.port().checked_add(it)?).ok()));
            let is_whole = sockets.len() == usize::from(count);
            Ok(is_whole.then_some(Self {
                first,
                _sockets: sockets,
            }))
        })
    }
}

/// Sharing is allowed only after the bind, which therefore fails on another test's port.
fn bound(port: u16) -> Result<OwnedFd> {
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
