//! MinIO serves as the object store, on a loopback port and with fixed credentials.

use std::io::{Error, Read, Result, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use super::ports::Ports;
use super::server::{Background, poll};

pub const BUCKET: &str = "vault";
pub const ACCESS_KEY_ID: &str = "key-id-for-tests";
pub const SECRET_ACCESS_KEY: &str = "secret-for-tests";

/// This is a `minio` from `PATH`, with the empty bucket [`BUCKET`]. Dropping it kills the process
/// and removes its data.
pub struct Minio {
    pub address: SocketAddr,
    _process: Background,
    _dir: TempDir,
    _ports: Ports,
}

impl Minio {
    pub fn start() -> Result<Self> {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        // MinIO takes each directory that it finds for a bucket.
        std::fs::create_dir_all(dir.path().join("data").join(BUCKET))?;
        let ports = Ports::reserve(1)?;
        let address = ports.first;
        let mut process = Background::start(
            Command::new("minio")
                .args(["server", "--quiet", "--certs-dir", "certs", "--address"])
                .args([&address.to_string(), "data"])
                .current_dir(dir.path())
                .env_clear()
                .env("PATH", std::env::var_os("PATH").unwrap_or_default())
                .env("HOME", dir.path())
                .env("MINIO_ROOT_USER", ACCESS_KEY_ID)
                .env("MINIO_ROOT_PASSWORD", SECRET_ACCESS_KEY)
                .env("MINIO_BROWSER", "off")
                .env("MINIO_UPDATE", "off"),
        )?;
        poll("MinIO to start", || match process.0.try_wait()? {
            Some(status) => Err(Error::other(format!("minio: {status}"))),
            None => Ok(is_ready(address).unwrap_or(false).then_some(())),
        })?;
        Ok(Self {
            address,
            _process: process,
            _dir: dir,
            _ports: ports,
        })
    }
}

fn is_ready(address: SocketAddr) -> Result<bool> {
    let mut socket = TcpStream::connect(address)?;
    let request = format!("GET /minio/health/cluster HTTP/1.0\r\nHost: {address}\r\n\r\n");
    socket.write_all(request.as_bytes())?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    Ok(reply.starts_with("HTTP/1.0 200"))
}

/// Points a command at the store on `endpoint`, which is MinIO or a proxy before it. Without an
/// endpoint and credentials, an S3 client would turn to the cloud and its metadata service.
pub fn use_store(command: &mut Command, endpoint: SocketAddr) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
        .env("AWS_ENDPOINT_URL", format!("http://{endpoint}"))
        .env("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID)
        .env("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY)
}
