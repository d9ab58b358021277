//! The accept loop starts a task for each new connection or rejects it, and closes connections that
//! have been idle for too long.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::serve::serve;
use crate::net::listener::{Rejecter, accept_connection};
use crate::net::socket_options::set_socket_options;
use crate::runtime::ShardHandle;
use crate::server::socket::{ClientReader, SocketPeer};
use crate::shard::ConnectionHandle;

/// The connections that one listener has admitted.
type OpenConnections = RefCell<Vec<Weak<SocketPeer>>>;

/// The port from which a shard gets new connections.
pub enum PortSource {
    Shard(std::net::TcpListener),
    Replica(std::net::TcpListener),
    /// The shard gets its share of the server port's connections from another thread.
    Server(mpsc::Receiver<std::net::TcpStream>),
}

/// A `PortSource` that is registered with the shard's runtime.
enum OpenPort {
    Shard(TcpListener),
    Replica(TcpListener),
    Server(mpsc::Receiver<std::net::TcpStream>),
}

/// Returns a task that admits connections from one source until it is cancelled.
pub fn accept(
    handle: Rc<ShardHandle>,
    incoming: PortSource,
) -> io::Result<impl Future<Output = ()>> {
    let source = match incoming {
        PortSource::Shard(listener) => OpenPort::Shard(TcpListener::from_std(listener)?),
        PortSource::Replica(listener) => OpenPort::Replica(TcpListener::from_std(listener)?),
        PortSource::Server(receiver) => OpenPort::Server(receiver),
    };
    Ok(admit_from(handle, source))
}

async fn admit_from(handle: Rc<ShardHandle>, mut source: OpenPort) {
    let rejecter = Rejecter::new(handle.tls.clone());
    let peers = OpenConnections::default();
    let keepalive_seconds = || handle.shard.borrow().config().tcp_keepalive;
    let admit_all = async {
        loop {
            let stream = match &mut source {
                OpenPort::Shard(listener) | OpenPort::Replica(listener) => {
                    Ok(accept_connection(listener, keepalive_seconds).await)
                }
                OpenPort::Server(receiver) => match receiver.recv().await {
                    Some(stream) => TcpStream::from_std(stream).and_then(|stream| {
                        set_socket_options(&stream, keepalive_seconds()).map(|()| stream)
                    }),
                    None => return,
                },
            };
            match stream.and_then(|stream| admit(&handle, stream, &source, &peers)) {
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
    source: &OpenPort,
    peers: &OpenConnections,
) -> io::Result<Option<TcpStream>> {
    let address = stream.peer_addr()?;
    let local_address = stream.local_addr()?;
    let Some(mut session) = handle.with(|shard| shard.open_session(address, local_address)) else {
        return Ok(Some(stream));
    };
    let (half, writer) = stream.into_split();
    let peer = Arc::new(SocketPeer::new(writer));
    peers.borrow_mut().push(Arc::downgrade(&peer));
    session.connection = Some(peer.clone());
    session.client.is_on_replica_port = matches!(source, OpenPort::Replica(_));
    session.client.is_on_server_port = matches!(source, OpenPort::Server(_));
    handle.shard.borrow().register_session(&session);
    let reader = ClientReader {
        half,
        socket: peer.socket.clone(),
    };
    spawn_local(serve(handle.clone(), Box::new(reader), peer, session));
    Ok(None)
}
