//! Every listener accepts connections, and rejects those above the connection limit, with these
//! helpers.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::socket_options::set_socket_options;
use super::timeout::with_timeout;
use super::tls::Tls;

/// The most rejections under way at once. Each holds a descriptor beyond the connection limit.
const REJECTIONS_MAX: usize = 4;
const REJECTION_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Waits for the next connection and sets its socket options. `keepalive_seconds` is called once a
/// connection has arrived, since the setting can change during the wait.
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
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// A rejecter tells clients above the connection limit why their connection is closed.
pub struct Rejecter {
    tls: Tls,
    permits: Arc<Semaphore>,
}

impl Rejecter {
    pub fn new(tls: Tls) -> Self {
        let permits = Arc::new(Semaphore::new(REJECTIONS_MAX));
        Self { tls, permits }
    }

    /// Sends the error and closes the connection. Under TLS that takes a handshake, so the
    /// connection is closed without a message if too many rejections are under way.
    pub async fn reject(&self, stream: TcpStream) {
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            return;
        };
        let tls = self.tls.clone();
        let (reader, writer) = stream.into_split();
        let send_error = async move {
            let (_reader, mut writer) = tls.accept(Box::new(reader), Box::new(writer)).await?;
            writer
                .write_all(b"-ERR max number of clients reached\r\n")
                .await?;
            writer.shutdown().await
        };
        let rejection = async move {
            if let Err(error) = with_timeout(REJECTION_TIMEOUT, send_error).await {
                tracing::debug!("a connection ended: {error}");
            }
            drop(permit);
        };
        if self.tls.is_on() {
            tokio::spawn(rejection);
        } else {
            rejection.await;
        }
    }
}
