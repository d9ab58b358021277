//! The HTTP endpoints `/metrics`, `/healthz` and `/readyz` have a thread of their own, so they also
//! answer while the rest of the process is busy or stuck.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::listener::accept_connection;
use crate::config::DEFAULT_KEEPALIVE_SECONDS;

pub const CONNECTIONS_MAX: usize = 16;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_BYTES_MAX: usize = 16 << 10;

/// This is a process that the endpoints report on.
pub trait Monitored: Send + Sync + 'static {
    /// Returns the metrics, in Prometheus's text format.
    fn metrics(&self) -> impl Future<Output = String> + Send;

    /// Returns why the process should get no clients, or `None` if it is ready for them.
    fn reason_not_ready(&self) -> impl Future<Output = Option<String>> + Send;
}

/// Binds `address` and starts the endpoints' thread, which ends with the process.
pub fn serve(address: SocketAddr, monitored: Arc<impl Monitored>) -> io::Result<()> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    let thread = std::thread::Builder::new().name("metrics".into());
    thread.spawn(move || runtime.block_on(accept(monitored, listener)))?;
    Ok(())
}

async fn accept(monitored: Arc<impl Monitored>, listener: TcpListener) {
    let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let stream = accept_connection(&listener, || DEFAULT_KEEPALIVE_SECONDS).await;
        let stream = TokioIo::new(stream);
        let monitored = monitored.clone();
        tokio::spawn(async move {
            let monitored = &*monitored;
            let service = service_fn(|request: hyper::Request<_>| async move {
                Ok::<_, Infallible>(answer(monitored, request.method(), request.uri().path()).await)
            });
            let mut builder = http1::Builder::new();
            builder.keep_alive(false).max_buf_size(REQUEST_BYTES_MAX);
            let served = timeout(
                CONNECTION_TIMEOUT,
                builder.serve_connection(stream, service),
            )
            .await;
            if !matches!(served, Ok(Ok(()))) {
                tracing::debug!("an HTTP connection ended: {served:?}");
            }
            drop(permit);
        });
    }
}

async fn answer(monitored: &impl Monitored, method: &Method, path: &str) -> Response<String> {
    let (status, text) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET\n".into())
        }
        "/metrics" => (StatusCode::OK, monitored.metrics().await),
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/readyz" => match monitored.reason_not_ready().await {
            None => (StatusCode::OK, "ready\n".into()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "there are /metrics, /healthz and /readyz\n".into(),
        ),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static(prometheus::TEXT_FORMAT),
    );
    response
}
