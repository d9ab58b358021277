//! `Client` sends the requests for one prefix of a bucket, and retries them. The requests run on a
//! thread of their own, so a caller can start several and wait for them later.

use std::future::Future;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, Checksum};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as ObjectKey;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::failure::Failure;

const ATTEMPTS_DEFAULT: u32 = 10;
/// No attempt starts later than this after the first.
const RETRY_TIME_MAX: Duration = Duration::from_secs(120);
const BACKOFF_FIRST: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(5);

/// A reply is the outcome of a request that may still be running.
#[derive(Clone)]
pub struct Reply<T>(Arc<OnceLock<Result<T, Failure>>>);

impl<T: Clone> Reply<T> {
    pub fn wait(&self) -> Result<T, Failure> {
        self.0.wait().clone()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.0.get(), Some(Err(_)))
    }
}

/// A client names objects relative to its prefix.
#[derive(Clone)]
pub struct Client {
    store: AmazonS3,
    prefix: ObjectKey,
    attempts_max: u32,
    has_had_credentials: Arc<AtomicBool>,
    runtime: Handle,
    /// The runtime's thread ends when the last clone of this is dropped.
    _running: Arc<oneshot::Sender<()>>,
}

impl Client {
    /// Returns a client for `s3://bucket/prefix`, set up from the `AWS_*` variables.
    pub fn new(url: &str) -> io::Result<Self> {
        let (bucket, prefix) = parse_url(url).ok_or_else(|| {
            let message = "a backup in an object store is named s3://BUCKET/PREFIX";
            io::Error::new(ErrorKind::InvalidFilename, message)
        })?;
        let attempts_max = match std::env::var_os("AWS_MAX_ATTEMPTS") {
            None => ATTEMPTS_DEFAULT,
            Some(text) => (text.to_str().and_then(|text| text.parse().ok()))
                .ok_or_else(|| io::Error::other("AWS_MAX_ATTEMPTS is not a number"))?,
        };
        let store = build_store(bucket)?;
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let handle = runtime.handle().clone();
        let (running, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("s3".into());
        thread.spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            store,
            prefix,
            attempts_max,
            has_had_credentials: Arc::default(),
            runtime: handle,
            _running: Arc::new(running),
        })
    }

    /// Returns a client that soon gives up, for cleaning up when the store may be down.
    pub fn with_few_attempts(&self) -> Self {
        Self {
            attempts_max: self.attempts_max.min(3),
            ..self.clone()
        }
    }

    fn key(&self, name: &str) -> ObjectKey {
        let parts = name.split('/').filter(|part| !part.is_empty());
        parts.fold(self.prefix.clone(), |key, part| key.join(part))
    }

    /// Starts a request about the object `name`. `attempt` is called again after each transient
    /// failure, even if the store may have carried the request out.
    pub fn request<T, F>(
        &self,
        name: &str,
        attempt: impl Fn(AmazonS3, ObjectKey) -> F + Send + 'static,
    ) -> Reply<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (client, key) = (self.clone(), self.key(name));
        let outcome = Arc::new(OnceLock::new());
        let reply = Reply(outcome.clone());
        self.runtime.spawn(async move {
            let start = Instant::now();
            let mut backoff = BACKOFF_FIRST;
            let mut attempts = 1;
            let result = loop {
                let result = tokio::spawn(attempt(client.store.clone(), key.clone())).await;
                let failure = match result {
                    Ok(Ok(value)) => break Ok(value),
                    Ok(Err(error)) => {
                        Failure::of(&error, client.has_had_credentials.load(Ordering::Relaxed))
                    }
                    Err(panic) => Failure::new(ErrorKind::Other, panic),
                };
                if !failure.is_transient()
                    || attempts >= client.attempts_max
                    || start.elapsed() >= RETRY_TIME_MAX
                {
                    break Err(failure);
                }
                tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                backoff = BACKOFF_MAX.min(2 * backoff);
                attempts += 1;
            };
            if result.is_ok() {
                client.has_had_credentials.store(true, Ordering::Relaxed);
            }
            outcome.get_or_init(|| result);
        });
        reply
    }

    /// Returns the names in the directory `dir`, each with its object's size, or with `None` for a
    /// subdirectory. Each page of the listing is retried by itself.
    pub fn list(&self, dir: &str) -> Result<Vec<(String, Option<u64>)>, Failure> {
        let mut entries = Vec::new();
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions {
                delimiter: Some("/".into()),
                page_token,
                ..Default::default()
            };
            let reply = self.request(dir, move |store, key| {
                let options = options.clone();
                async move {
                    let prefix = (!key.as_ref().is_empty()).then(|| format!("{key}/"));
                    let page = store.list_paginated(prefix.as_deref(), options).await?;
                    let dirs = page.result.common_prefixes.into_iter();
                    let objects = page.result.objects.into_iter();
                    let found = objects
                        .map(|object| (object.location, Some(object.size)))
                        .chain(dirs.map(|dir| (dir, None)))
                        // Consoles mark a folder with an empty object of the folder's name.
                        .filter(|(found, _)| *found != key)
                        .filter_map(|(found, size)| Some((found.filename()?.to_owned(), size)));
                    Ok((Vec::from_iter(found), page.page_token))
                }
            });
            let (found, next) = reply.wait()?;
            entries.extend(found);
            if next.is_none() {
                return Ok(entries);
            }
            page_token = next;
        }
    }

    pub fn get_range(&self, name: &str, range: Range<u64>) -> Reply<Bytes> {
        self.request(name, move |store, key| {
            let range = range.clone();
            async move { store.get_range(&key, range).await }
        })
    }

    /// Returns a small object whole.
    pub fn get(&self, name: &str) -> Result<(ObjectMeta, Bytes), Failure> {
        let reply = self.request(name, |store, key| async move {
            let object = store.get(&key).await?;
            Ok((object.meta.clone(), object.bytes().await?))
        });
        reply.wait()
    }

    pub fn head(&self, name: &str) -> Result<ObjectMeta, Failure> {
        let reply = self.request(name, |store, key| async move { store.head(&key).await });
        reply.wait()
    }

    /// Stores an object, and returns its ETag. `AlreadyExists` means that the condition in `mode`
    /// did not hold, for which an earlier attempt of this same call can be the reason.
    pub fn put(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<Option<String>, Failure> {
        let reply = self.request(name, move |store, key| {
            let (payload, options) = (bytes.clone().into(), mode.clone().into());
            async move { Ok(store.put_opts(&key, payload, options).await?.e_tag) }
        });
        reply.wait()
    }

    pub fn delete(&self, name: &str) -> Result<(), Failure> {
        let reply = self.request(name, |store, key| async move { store.delete(&key).await });
        match reply.wait() {
            Err(failure) if failure.kind == ErrorKind::NotFound => Ok(()),
            deleted => deleted,
        }
    }
}

fn parse_url(url: &str) -> Option<(&str, ObjectKey)> {
    let rest = url.strip_prefix("s3://")?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_valid = bucket.starts_with(char::is_alphanumeric) && bucket.bytes().all(is_allowed);
    is_valid.then_some((bucket, ObjectKey::parse(prefix).ok()?))
}

fn build_store(bucket: &str) -> io::Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        // The library does not retry a conditional write that timed out, so `request` retries.
        .with_retry(RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        })
        .with_disable_bulk_delete(true)
        // The store checks each upload against a checksum that is signed with the request.
        .with_unsigned_payload(true);
    let setting = |key| builder.get_config_value(&key);
    let endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint));
    if setting(AmazonS3ConfigKey::Checksum).is_none() {
        builder = builder.with_checksum_algorithm(Checksum::CRC64NVME);
    }
    match endpoint.as_deref().map(|url| url.split_once("://")) {
        None | Some(Some(("https", _))) => {}
        Some(Some(("http", _))) => builder = builder.with_allow_http(true),
        Some(_) => {
            let message = "AWS_ENDPOINT_URL must begin with https:// or http://";
            return Err(io::Error::other(message));
        }
    }
    builder.build().map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        io::Error::other(format!("the AWS_* variables are not valid: {cause}"))
    })
}
