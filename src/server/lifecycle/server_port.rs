//! With several shards, a thread of its own accepts the connections of the server port, so that no
//! busy shard holds them up. It hands them to the shards in turn.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use tokio::sync::mpsc;

use crate::net::listener::accept_connection;
use crate::server::connection::PortSource;
use crate::shard::ServerState;

/// How many connections can wait for one shard to take them.
const WAITING_CONNECTIONS_MAX: usize = 16;

/// Assigns a server's listeners, which are in the order of their ports, to its shards. The thread
/// for the server port ends when the shards stop accepting.
pub fn assign_listeners(
    mut listeners: Vec<TcpListener>,
    server: Arc<ServerState>,
) -> io::Result<Vec<Vec<PortSource>>> {
    let server_port = (listeners.len() > 1).then(|| listeners.remove(0));
    let own = |listener| vec![PortSource::Shard(listener)];
    let mut shards = Vec::from_iter(listeners.into_iter().map(own));
    let Some(listener) = server_port else {
        return Ok(shards);
    };
    let mut senders = Vec::new();
    for shard in &mut shards {
        let (sender, receiver) = mpsc::channel(WAITING_CONNECTIONS_MAX);
        shard.push(PortSource::Server(receiver));
        senders.push(sender);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = {
        let _in_runtime = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let main = async move {
        tokio::select! {
            () = distribute(&listener, &senders, &server) => {}
            () = senders[0].closed() => {}
        }
    };
    let thread = std::thread::Builder::new().name("server-port".into());
    thread.spawn(move || runtime.block_on(main))?;
    Ok(shards)
}

async fn distribute(
    listener: &tokio::net::TcpListener,
    senders: &[mpsc::Sender<TcpStream>],
    server: &ServerState,
) {
    let mut turn = 0;
    loop {
        // The shard knows the setting for keepalive probes, and applies it.
        let stream = match accept_connection(listener, || 0).await.into_std() {
            Ok(stream) => stream,
            Err(error) => {
                tracing::debug!("a connection ended: {error}");
                continue;
            }
        };
        // A shard that runs a script is passed over, so that `SCRIPT KILL` gets through.
        let is_free = |shard: &usize| {
            senders[*shard].capacity() > 0 && !server.shards[*shard].kill_switch.is_running()
        };
        let mut order = (turn..senders.len()).chain(0..turn);
        let shard = order.find(is_free).unwrap_or(turn);
        if senders[shard].send(stream).await.is_err() {
            return;
        }
        turn = (shard + 1) % senders.len();
    }
}
