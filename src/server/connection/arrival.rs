//! Gives each new connection a task or turns it away, and closes those that are idle for too long.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::net::listener::{Rejecter, accept_connection};
use crate::runtime::ShardHandle;
use crate::server::link::Link;
use crate::shard::Peer;

/// The connections that one listener has admitted.
type Links = RefCell<Vec<Weak<Link>>>;

pub async fn accept(handle: Rc<ShardHandle>, listener: TcpListener, is_for_replicas: bool) {
    let (rejecter, links) = (Rejecter::new(handle.tls.clone()), Links::default());
    let keepalive_seconds = || handle.shard.borrow().config().tcp_keepalive;
    let admit_all = async {
        loop {
            let stream = accept_connection(&listener, keepalive_seconds).await;
            match admit(&handle, stream, is_for_replicas, &links) {
                Ok(None) => {}
                Ok(Some(refused)) => rejecter.reject(refused).await,
                Err(error) => tracing::debug!("a connection ended: {error}"),
            }
        }
    };
    tokio::join!(admit_all, close_idle(&handle, &links));
}

async fn close_idle(handle: &ShardHandle, links: &Links) {
    loop {
        sleep(Duration::from_secs(1)).await;
        let timeout_seconds = handle.shard.borrow().config().timeout;
        links.borrow_mut().retain(|link| match link.upgrade() {
            Some(link) if link.socket.idle().tick(timeout_seconds) => {
                tracing::debug!("closing a connection that has been idle for too long");
                link.disconnect();
                false
            }
            link => link.is_some(),
        });
    }
}

/// Gives the connection back if there are too many.
fn admit(
    handle: &Rc<ShardHandle>,
    stream: TcpStream,
    is_for_replicas: bool,
    links: &Links,
) -> io::Result<Option<TcpStream>> {
    let (address, local_address) = (stream.peer_addr()?, stream.local_addr()?);
    let Some(mut session) = handle.with(|shard| shard.open_session(address, local_address)) else {
        return Ok(Some(stream));
    };
    let (reader, writer) = stream.into_split();
    let link = Arc::new(Link::new(writer));
    links.borrow_mut().push(Arc::downgrade(&link));
    session.peer = Some(link.clone());
    session.client.is_on_replica_port = is_for_replicas;
    handle.shard.borrow().enrol(&session);
    spawn_local(super::serve(
        handle.clone(),
        Box::new(reader),
        link,
        session,
    ));
    Ok(None)
}
