//! The HTTP endpoints `/metrics`, `/healthz` and `/readyz` have a thread of their own, so they also
//! answer during recovery and while a shard is stuck.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::admin::{EXPOSITION_TYPE, Samples, exposition, is_ready};
use crate::config::DEFAULT_KEEPALIVE_SECONDS;
use crate::net::listener::accept_connection;
use crate::runtime::{ShardHandle, ShardMessage, ShardSender, send_now};
use crate::shard::Shard;

pub const CONNECTIONS_MAX: usize = 16;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const SHARD_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_BYTES_MAX: usize = 16 << 10;

/// The HTTP server for metrics and health checks.
pub struct Probes {
    /// The channels to the shards' threads, which are set once the shards serve.
    pub senders: OnceLock<Vec<ShardSender>>,
    /// By shard, a limit on unanswered queries, so that they do not pile up for a shard that is
    /// stuck.
    pending_queries: Vec<Arc<Semaphore>>,
}

impl Probes {
    /// Binds `address` and starts the server's thread, which ends with the process.
    pub fn start(address: SocketAddr, shards: usize) -> io::Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        let probes = Arc::new(Self {
            senders: OnceLock::new(),
            pending_queries: Vec::from_iter(
                (0..shards).map(|_| Semaphore::new(CONNECTIONS_MAX).into()),
            ),
        });
        let thread = std::thread::Builder::new().name("metrics".into());
        let serving = probes.clone();
        thread.spawn(move || runtime.block_on(serving.accept(listener)))?;
        Ok(probes)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let stream = accept_connection(&listener, || DEFAULT_KEEPALIVE_SECONDS).await;
            let stream = TokioIo::new(stream);
            let probes = self.clone();
            tokio::spawn(async move {
                let probes = &*probes;
                let service = service_fn(|request: hyper::Request<_>| async move {
                    Ok::<_, Infallible>(probes.answer(request.method(), request.uri().path()).await)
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

    async fn answer(&self, method: &Method, path: &str) -> Response<String> {
        let (status, text) = match path {
            _ if ![Method::GET, Method::HEAD].contains(method) => {
                (StatusCode::METHOD_NOT_ALLOWED, "only GET\n".into())
            }
            "/metrics" => (StatusCode::OK, self.metrics().await),
            "/healthz" => (StatusCode::OK, "ok\n".into()),
            "/readyz" => match self.reason_not_ready().await {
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
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(EXPOSITION_TYPE));
        response
    }

    async fn metrics(&self) -> String {
        let is_recovering = self.senders.get().is_none();
        let answers = self.query_shards(|shard| Samples::take(shard)).await;
        exposition(answers.into_iter().enumerate().map(|(shard, samples)| {
            samples.unwrap_or_else(|| Samples::absent(shard, is_recovering))
        }))
    }

    async fn reason_not_ready(&self) -> Option<String> {
        if self.senders.get().is_none() {
            return Some("recovering".into());
        }
        let answers = self.query_shards(|shard| is_ready(shard)).await;
        answers
            .iter()
            .enumerate()
            .find_map(|(shard, is_ready)| match is_ready {
                Some(true) => None,
                Some(false) => Some(format!(
                    "shard {shard} is copying its primary's data, or stopping"
                )),
                None => Some(format!("shard {shard} does not answer")),
            })
    }

    /// Runs `query` on every shard. Returns each shard's answer, or `None` if it does not come in
    /// time.
    async fn query_shards<T: Send + 'static>(&self, query: fn(&mut Shard) -> T) -> Vec<Option<T>> {
        let send = |(shard, open): (usize, &Arc<Semaphore>)| {
            let (sender, answer) = oneshot::channel();
            if let (Some(senders), Ok(permit)) =
                (self.senders.get(), open.clone().try_acquire_owned())
            {
                let reply = move |handle: &Rc<ShardHandle>| {
                    // The receiver is gone if the query has timed out.
                    drop(sender.send(handle.with(query)));
                    drop(permit);
                };
                send_now(&senders[shard], vec![ShardMessage::task(reply)]);
            }
            answer
        };
        let deadline = Instant::now() + SHARD_TIMEOUT;
        let mut answers = Vec::new();
        for answer in Vec::from_iter(self.pending_queries.iter().enumerate().map(send)) {
            answers.push(timeout_at(deadline, answer).await.ok().and_then(Result::ok));
        }
        answers
    }
}
