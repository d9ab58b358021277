//! `TlsFiles` names the files that TLS is set up from, for a server or a coordinator.

use std::path::PathBuf;

/// These are the TLS settings, checked to be complete.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The trusted certificate authorities. If this is `None`, the system's are trusted.
    pub ca: Option<PathBuf>,
    pub checks_clients: bool,
}

impl TlsFiles {
    /// Checks the TLS settings, and returns `None` if TLS is off. The error names a setting that is
    /// given, and a missing setting that it needs.
    pub fn of(
        [cert, key, ca]: [&Option<PathBuf>; 3],
        checks_clients: bool,
    ) -> Result<Option<Self>, [&'static str; 2]> {
        match (cert.clone(), key.clone(), ca.clone()) {
            (_, _, None) if checks_clients => Err(["tls-auth-clients", "tls-ca"]),
            (Some(cert), Some(key), ca) => Ok(Some(Self {
                cert,
                key,
                ca,
                checks_clients,
            })),
            (Some(_), None, _) => Err(["tls-cert", "tls-key"]),
            (None, Some(_), _) => Err(["tls-key", "tls-cert"]),
            (None, None, Some(_)) => Err(["tls-ca", "tls-cert"]),
            (None, None, None) => Ok(None),
        }
    }
}
