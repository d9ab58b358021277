//! Sockets are wrapped in TLS here if it is configured, and are left as they are otherwise.

use std::io::{self, Error};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::timeout::with_timeout;
use crate::config::TlsFiles;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const SUPPORTED: &str = "the provider has ciphers for TLS 1.2 and 1.3";

/// The reading half of a connection, with or without TLS.
pub type SocketReader = Box<dyn AsyncRead + Unpin + Send>;
/// The writing half of a connection. What is written may not be sent until it is flushed.
pub type SocketWriter = Box<dyn AsyncWrite + Unpin + Send>;

/// A connection that this process has opened, with or without TLS. What is written may not be sent
/// until it is flushed.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn socket(&mut self) -> &mut TcpStream;
}

impl Transport for TcpStream {
    fn socket(&mut self) -> &mut TcpStream {
        self
    }
}

impl Transport for tokio_rustls::client::TlsStream<TcpStream> {
    fn socket(&mut self) -> &mut TcpStream {
        self.get_mut().0
    }
}

/// The process's TLS configuration, which is empty if TLS is off. Clones share the certificates, so
/// a reload reaches all of them.
#[derive(Clone, Default)]
pub struct Tls(Option<Arc<(Option<TlsFiles>, RwLock<TlsContext>)>>);

/// The server-side and client-side state that is built from the certificate files.
#[derive(Clone)]
struct TlsContext {
    /// A process that only connects has no acceptor.
    acceptor: Option<TlsAcceptor>,
    connector: TlsConnector,
}

impl Tls {
    pub fn load(files: Option<TlsFiles>) -> Result<Self, String> {
        let load =
            |files| TlsContext::read(&files).map(|context| Arc::new((Some(files), context.into())));
        files.map(load).transpose().map(Self)
    }

    /// Returns the configuration of a process that only connects. It trusts the authorities in `ca`, or
    /// else the system's. `identity` is its certificate and its key.
    pub fn for_client(
        ca: Option<&Path>,
        identity: Option<&(PathBuf, PathBuf)>,
    ) -> Result<Self, String> {
        let identity = identity.map(|(cert, key)| (&**cert, &**key));
        let context = TlsContext {
            acceptor: None,
            connector: connector(Arc::new(read_roots(ca)?), identity)?,
        };
        Ok(Self(Some(Arc::new((None, context.into())))))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    fn context(&self) -> Option<TlsContext> {
        Some(self.0.as_ref()?.1.read().expect("no holder panics").clone())
    }

    /// Reads the certificate files again. Open connections are not affected.
    pub fn reload(&self) {
        let Some((Some(files), context)) = self.0.as_deref() else {
            return tracing::info!("there are no TLS files to read again");
        };
        match TlsContext::read(files) {
            Ok(new) => {
                *context.write().expect("no holder panics") = new;
                tracing::info!("the TLS files have been read again");
            }
            Err(cause) => tracing::error!("{cause}; the old certificates stay in use"),
        }
    }

    pub async fn accept(
        &self,
        reader: SocketReader,
        writer: SocketWriter,
    ) -> io::Result<(SocketReader, SocketWriter)> {
        let Some(acceptor) = self.context().and_then(|context| context.acceptor) else {
            return Ok((reader, writer));
        };
        // The handshake is boxed, or the task of every plain connection would have room for it.
        let handshake = Box::pin(acceptor.accept(tokio::io::join(reader, writer)));
        let (reader, writer) = tokio::io::split(with_timeout(HANDSHAKE_TIMEOUT, handshake).await?);
        Ok((Box::new(reader), Box::new(writer)))
    }

    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Box<dyn Transport>> {
        let Some(TlsContext { connector, .. }) = self.context() else {
            return Ok(Box::new(socket));
        };
        let name = ServerName::try_from(host.to_owned()).map_err(Error::other)?;
        let stream = Box::pin(connector.connect(name, socket)).await;
        let stream = stream.map_err(|error| Error::other(format!("TLS has failed: {error}")))?;
        Ok(Box::new(stream))
    }
}

impl TlsContext {
    fn read(files: &TlsFiles) -> Result<Self, String> {
        let chain = read_certificates(&files.cert)?;
        let roots = Arc::new(read_roots(files.ca.as_deref())?);
        let key = read_key(&files.key)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = if files.checks_clients {
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()
        } else {
            Ok(WebPkiClientVerifier::no_client_auth())
        };
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect(SUPPORTED)
            .with_client_cert_verifier(verifier.expect("the file had a certificate"))
            .with_single_cert(chain, key)
            .map_err(|error| unusable(&files.cert, &files.key, error))?;
        Ok(Self {
            acceptor: Some(Arc::new(server).into()),
            connector: connector(roots, Some((&files.cert, &files.key)))?,
        })
    }
}

fn connector(
    roots: Arc<RootCertStore>,
    identity: Option<(&Path, &Path)>,
) -> Result<TlsConnector, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect(SUPPORTED)
        .with_root_certificates(roots);
    let client = match identity {
        Some((cert, key)) => builder
            .with_client_auth_cert(read_certificates(cert)?, read_key(key)?)
            .map_err(|error| unusable(cert, key, error))?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(client).into())
}

fn unusable(cert: &Path, key: &Path, error: rustls::Error) -> String {
    let (cert, key) = (cert.display(), key.display());
    format!("cannot use the certificate {cert} with the key {key}: {error}")
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| {
        format!(
            "cannot read an unencrypted PEM private key from {}: {error}",
            path.display()
        )
    })
}

/// Reads the certificates in a PEM file. Fails if there are none.
fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match all {
        Ok(all) if all.is_empty() => Err(format!("{} has no PEM certificate", path.display())),
        all => all.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

/// Reads the configured certificate authorities, or the system's if none are configured.
fn read_roots(ca: Option<&Path>) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    let Some(path) = ca else {
        let system = rustls_native_certs::load_native_certs();
        for error in system.errors {
            tracing::warn!("cannot read some of the system's authorities: {error}");
        }
        roots.add_parsable_certificates(system.certs);
        return Ok(roots);
    };
    for certificate in read_certificates(path)? {
        roots
            .add(certificate)
            .map_err(|error| format!("cannot use {}: {error}", path.display()))?;
    }
    Ok(roots)
}
