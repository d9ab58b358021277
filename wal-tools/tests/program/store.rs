//! A test's object store is MinIO behind a proxy that injects faults.

use ::object_store::aws::{AmazonS3, AmazonS3Builder};
use ::object_store::path::Path as Key;
use ::object_store::{ObjectStore, ObjectStoreExt};

use super::support::minio::{ACCESS_KEY_ID, BUCKET, Minio, SECRET_ACCESS_KEY, use_store};
use super::support::s3_proxy::S3Proxy;
use super::*;

/// The commands that a store makes go through its proxy. Its own access to objects does not.
pub struct Store {
    pub proxy: S3Proxy,
    client: AmazonS3,
    runtime: tokio::runtime::Runtime,
    _minio: Minio,
}

impl Store {
    pub fn start() -> Result<Self> {
        let minio = Minio::start()?;
        let endpoint = format!("http://{}", minio.address);
        let client = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_bucket_name(BUCKET)
            .with_access_key_id(ACCESS_KEY_ID)
            .with_secret_access_key(SECRET_ACCESS_KEY)
            // A proxy that is never used keeps the environment's proxy from being used.
            .with_proxy_url(&endpoint)
            .with_proxy_excludes("127.0.0.1");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Ok(Self {
            proxy: S3Proxy::start(minio.address)?,
            client: client.build()?,
            runtime: runtime.enable_all().build()?,
            _minio: minio,
        })
    }

    pub fn command(&self, dir: &Path, args: &str) -> Command {
        let mut command = command(dir, args);
        use_store(&mut command, self.proxy.address);
        command
    }

    pub fn run(&self, dir: &Path, args: &str) -> Outcome {
        Outcome::of(&mut self.command(dir, args))
    }

    /// Returns the output of a command that must succeed without a warning.
    #[track_caller]
    pub fn text(&self, dir: &Path, args: &str) -> String {
        let outcome = self.run(dir, args);
        assert_eq!(
            (outcome.status, &*outcome.errors),
            (0, ""),
            "{args}: {outcome:?}"
        );
        outcome.out
    }

    /// Returns each shard's digest. `source` is a path and any options.
    #[track_caller]
    pub fn digests(&self, dir: &Path, source: &str) -> Vec<Value> {
        let out = self.text(dir, &format!("digest {source} --json"));
        let report: Value = serde_json::from_str(&out).unwrap();
        let shards = report["shards"].as_array().unwrap().iter();
        shards.map(|shard| shard["digest"].clone()).collect()
    }

    /// Returns the keys of all objects under a prefix, in order.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let prefix = Key::parse(prefix).unwrap();
        let listing = self.client.list_with_delimiter(Some(&prefix));
        let listing = self.runtime.block_on(listing).unwrap();
        let objects = listing.objects.iter().map(|it| it.location.to_string());
        let below = (listing.common_prefixes.iter()).flat_map(|dir| self.keys(dir.as_ref()));
        objects.chain(below).collect()
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        let read = async { self.client.get(&Key::parse(key)?).await?.bytes().await };
        self.runtime.block_on(read).unwrap().into()
    }

    pub fn put(&self, key: &str, bytes: Vec<u8>) {
        let write = async { self.client.put(&Key::parse(key)?, bytes.into()).await };
        self.runtime.block_on(write).unwrap();
    }

    pub fn delete(&self, key: &str) {
        let delete = async { self.client.delete(&Key::parse(key)?).await };
        self.runtime.block_on(delete).unwrap();
    }
}
