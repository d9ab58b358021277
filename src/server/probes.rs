//! `/metrics`, `/healthz` and `/readyz`. They have a thread of their own, so they also answer
//! during recovery and while a shard is stuck.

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

use crate::commands::{EXPOSITION_TYPE, Samples, exposition};
use crate::config::DEFAULT_KEEPALIVE_SECONDS;
use crate::net::listener::accept_connection;
use crate::runtime::ShardHandle;
use crate::runtime::{ShardMessage, ShardSender, send_now};
use crate::shard::Shard;

pub const CONNECTIONS_MAX: usize = 16;
const CONNECTION_PATIENCE: Duration = Duration::from_secs(5);
const SHARD_PATIENCE: Duration = Duration::from_secs(2);
const REQUEST_BYTES_MAX: usize = 16 << 10;

pub struct Probes {
    /// Set once the shards serve.
    pub addresses: OnceLock<Vec<ShardSender>>,
    /// By shard, so that questions do not pile up for one that is stuck.
    open_questions: Vec<Arc<Semaphore>>,
}

impl Probes {
    /// The thread ends with the process.
    pub fn start(address: SocketAddr, shards: usize) -> io::Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        let probes = Arc::new(Self {
            addresses: OnceLock::new(),
            open_questions: Vec::from_iter(
                (0..shards).map(|_| Semaphore::new(CONNECTIONS_MAX).into()),
            ),
        });
        let (thread, serving) = (
            std::thread::Builder::new().name("metrics".into()),
            probes.clone(),
        );
        thread.spawn(move || runtime.block_on(serving.accept(listener)))?;
        Ok(probes)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        while let Ok(place) = places.clone().acquire_owned().await {
            let stream = accept_connection(&listener, || DEFAULT_KEEPALIVE_SECONDS).await;
            let (stream, probes) = (TokioIo::new(stream), self.clone());
            tokio::spawn(async move {
                let probes = &*probes;
                let service = service_fn(|request: hyper::Request<_>| async move {
                    Ok::<_, Infallible>(probes.answer(request.method(), request.uri().path()).await)
                });
                let mut builder = http1::Builder::new();
                builder.keep_alive(false).max_buf_size(REQUEST_BYTES_MAX);
                let served = timeout(
                    CONNECTION_PATIENCE,
                    builder.serve_connection(stream, service),
                )
                .await;
                if !matches!(served, Ok(Ok(()))) {
                    tracing::debug!("an HTTP connection ended: {served:?}");
                }
                drop(place);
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
            "/readyz" => match self.hindrance().await {
                None => (StatusCode::OK, "ready\n".into()),
                Some(hindrance) => (StatusCode::SERVICE_UNAVAILABLE, hindrance + "\n"),
            },
            _ => (
                StatusCode::NOT_FOUND,
                "there are /metrics, /healthz and /readyz\n".into(),
            ),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(EXPOSITION_TYPE));
        response
    }

    async fn metrics(&self) -> String {
        let is_recovering = self.addresses.get().is_none();
        let answers = self
            .ask(|shard| shard.samples())
            .await
            .into_iter()
            .enumerate();
        exposition(
            answers.map(|(shard, it)| it.unwrap_or_else(|| Samples::absent(shard, is_recovering))),
        )
    }

    async fn hindrance(&self) -> Option<String> {
        if self.addresses.get().is_none() {
            return Some("recovering".into());
        }
        let answers = self.ask(|shard| shard.host().status().is_ready).await;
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

    /// By shard, the answer if it comes in time.
    async fn ask<T: Send + 'static>(&self, question: fn(&mut Shard) -> T) -> Vec<Option<T>> {
        let send = |(shard, open): (usize, &Arc<Semaphore>)| {
            let (sender, answer) = oneshot::channel();
            if let (Some(addresses), Ok(place)) =
                (self.addresses.get(), open.clone().try_acquire_owned())
            {
                let reply = move |handle: &Rc<ShardHandle>| {
                    drop((sender.send(handle.with(question)), place))
                };
                send_now(&addresses[shard], vec![ShardMessage::task(reply)]);
            }
            answer
        };
        let (deadline, mut answers) = (Instant::now() + SHARD_PATIENCE, Vec::new());
        for answer in Vec::from_iter(self.open_questions.iter().enumerate().map(send)) {
            answers.push(timeout_at(deadline, answer).await.ok().and_then(Result::ok));
        }
        answers
    }
}
