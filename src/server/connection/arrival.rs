//! Gives each new connection a task, or turns it away.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use crate::server::Shared;
use crate::server::door::{Refusals, next_connection};
use crate::server::link::Link;

pub async fn accept(shared: Rc<Shared>, listener: TcpListener, is_for_replicas: bool) {
    let refusals = Refusals::new(shared.tls.clone());
    loop {
        let stream = next_connection(&listener).await;
        match admit(&shared, stream, is_for_replicas) {
            Ok(None) => {}
            Ok(Some(refused)) => refusals.tell(refused).await,
            Err(error) => tracing::debug!("a connection ended: {error}"),
        }
    }
}

/// Gives the connection back if there are too many.
fn admit(
    shared: &Rc<Shared>,
    stream: TcpStream,
    is_for_replicas: bool,
) -> io::Result<Option<TcpStream>> {
    let (address, local_address) = (stream.peer_addr()?, stream.local_addr()?);
    let Some(mut session) = shared.with(|shard| shard.open_session(address, local_address)) else {
        return Ok(Some(stream));
    };
    let (reader, writer) = stream.into_split();
    let link = Arc::new(Link::new(writer));
    session.peer = Some(link.clone());
    session.client.is_on_replica_port = is_for_replicas;
    shared.shard.borrow().enrol(&session);
    spawn_local(super::serve(
        shared.clone(),
        Box::new(reader),
        link,
        session,
    ));
    Ok(None)
}
