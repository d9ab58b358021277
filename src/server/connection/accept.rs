//! The accept loop starts a task for each new connection or rejects it, and closes connections that
//! have been idle for too long.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::serve::serve;
use crate::net::listener::{Rejecter, accept_connection};
use crate::runtime::ShardHandle;
use crate::server::socket::SocketPeer;
use crate::shard::ConnectionHandle;

/// The connections that one listener has admitted.
type OpenConnections = RefCell<Vec<Weak<SocketPeer>>>;

/// Accepts connections on one listener until it is cancelled.
pub async fn accept(handle: Rc<ShardHandle>, listener: TcpListener, is_for_replicas: bool) {
    let rejecter = Rejecter::new(handle.tls.clone());
    let peers = OpenConnections::default();
    let keepalive_seconds = || handle.shard.borrow().config().tcp_keepalive;
    let admit_all = async {
        loop {
            let stream = accept_connection(&listener, keepalive_seconds).await;
            match admit(&handle, stream, is_for_replicas, &peers) {
                Ok(None) => {}
                Ok(Some(refused)) => rejecter.reject(refused).await,
                Err(error) => tracing::debug!("a connection ended: {error}"),
            }
        }
    };
    tokio::join!(admit_all, close_idle(&handle, &peers));
}

async fn close_idle(handle: &ShardHandle, peers: &OpenConnections) {
    loop {
        sleep(Duration::from_secs(1)).await;
        let timeout_seconds = handle.shard.borrow().config().timeout;
        peers.borrow_mut().retain(|peer| match peer.upgrade() {
            Some(peer) if peer.socket.idle().tick(timeout_seconds) => {
                tracing::debug!("closing a connection that has been idle for too long");
                peer.disconnect();
                false
            }
            peer => peer.is_some(),
        });
    }
}

/// Opens a session and starts the connection's task. Returns the stream if there are too many
/// connections.
fn admit(
    handle: &Rc<ShardHandle>,
    stream: TcpStream,
    is_for_replicas: bool,
    peers: &OpenConnections,
) -> io::Result<Option<TcpStream>> {
    let address = stream.peer_addr()?;
    let local_address = stream.local_addr()?;
    let Some(mut session) = handle.with(|shard| shard.open_session(address, local_address)) else {
        return Ok(Some(stream));
    };
    let (reader, writer) = stream.into_split();
    let peer = Arc::new(SocketPeer::new(writer));
    peers.borrow_mut().push(Arc::downgrade(&peer));
    session.connection = Some(peer.clone());
    session.client.is_on_replica_port = is_for_replicas;
    handle.shard.borrow().register_session(&session);
    spawn_local(serve(handle.clone(), Box::new(reader), peer, session));
    Ok(None)
}
