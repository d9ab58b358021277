//! What every listener does with a new connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::socket_options::set_socket_options;
use super::timeout::with_timeout;
use super::tls::Tls;

/// Each holds a descriptor beyond the limit on connections.
const REFUSALS_MAX: usize = 4;
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);

/// `keepalive_seconds` is asked when a connection has come, since the setting can change meanwhile.
pub async fn accept_connection(
    listener: &TcpListener,
    keepalive_seconds: impl Fn() -> u64,
) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => match set_socket_options(&stream, keepalive_seconds()) {
                Ok(()) => return stream,
                Err(error) => tracing::debug!("a connection ended: {error}"),
            },
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Tells those who come past the limit on connections why they are turned away.
pub struct Rejecter {
    tls: Tls,
    places: Arc<Semaphore>,
}

impl Rejecter {
    pub fn new(tls: Tls) -> Self {
        let places = Arc::new(Semaphore::new(REFUSALS_MAX));
        Self { tls, places }
    }

    /// Under TLS that takes a handshake, and those who find too many under way are told nothing.
    pub async fn reject(&self, stream: TcpStream) {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return;
        };
        let (tls, (reader, writer)) = (self.tls.clone(), stream.into_split());
        let refuse = async move {
            let (_reader, mut writer) = tls.accept(Box::new(reader), Box::new(writer)).await?;
            (writer.write_all(b"-ERR max number of clients reached\r\n")).await?;
            writer.shutdown().await
        };
        let refusal = async move {
            if let Err(error) = with_timeout(REFUSAL_PATIENCE, refuse).await {
                tracing::debug!("a connection ended: {error}");
            }
            drop(place);
        };
        match self.tls.is_on() {
            true => drop(tokio::spawn(refusal)),
            false => refusal.await,
        }
    }
}
