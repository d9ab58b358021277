//! Sockets are wrapped in TLS here if it is configured, and are left as they are otherwise.

use std::io::{self, Error};
use std::path::Path;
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
pub struct Tls(Option<Arc<(TlsFiles, RwLock<TlsContext>)>>);

/// The server-side and client-side state that is built from the certificate files.
#[derive(Clone)]
struct TlsContext {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    pub fn load(files: Option<TlsFiles>) -> Result<Self, String> {
        let load =
            |files| TlsContext::read(&files).map(|context| Arc::new((files, context.into())));
        files.map(load).transpose().map(Self)
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    fn context(&self) -> Option<TlsContext> {
        Some(self.0.as_ref()?.1.read().expect("no holder panics").clone())
    }

    /// Reads the certificate files again. Open connections are not affected.
    pub fn reload(&self) {
        let Some((files, context)) = self.0.as_deref() else {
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
        let Some(TlsContext { acceptor, .. }) = self.context() else {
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
        let roots = Arc::new(read_roots(files)?);
        let key = PrivateKeyDer::from_pem_file(&files.key).map_err(|error| {
            let path = files.key.display();
            format!("cannot read an unencrypted PEM private key from {path}: {error}")
        })?;
        let unusable = |error| {
            let (cert, key) = (files.cert.display(), files.key.display());
            format!("cannot use the certificate {cert} with the key {key}: {error}")
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = if files.checks_clients {
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()
        } else {
            Ok(WebPkiClientVerifier::no_client_auth())
        };
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .expect(SUPPORTED)
            .with_client_cert_verifier(verifier.expect("the file had a certificate"))
            .with_single_cert(chain.clone(), key.clone_key());
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect(SUPPORTED)
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key);
        Ok(Self {
            acceptor: Arc::new(server.map_err(unusable)?).into(),
            connector: Arc::new(client.map_err(unusable)?).into(),
        })
    }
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
fn read_roots(files: &TlsFiles) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    let Some(path) = &files.ca else {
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
