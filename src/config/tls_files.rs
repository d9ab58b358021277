//! The files that TLS is set up from, for a server or a coordinator.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    pub checks_clients: bool,
}

impl TlsFiles {
    /// `None` if TLS is off. The error has the setting that is given, and one that it needs.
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
