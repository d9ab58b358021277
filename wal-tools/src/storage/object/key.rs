//! A key is one age identity, in a file as `age-keygen` writes it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use age::secrecy::ExposeSecret;
use age::stream::{StreamReader, StreamWriter};
use age::{DecryptError, Decryptor, Encryptor, Identity, IdentityFile, Recipient};
use ruvio::log::IoContext;

use crate::error::{Error, Result};

/// A key encrypts and decrypts the files of a backup.
pub struct Key {
    identity: Box<dyn Identity + Send + Sync>,
    recipient: Mutex<Box<dyn Recipient + Send>>,
}

impl Key {
    /// Reads a key file. No error quotes the file's contents.
    pub fn read(path: &Path) -> Result<Self> {
        if path.to_string_lossy().contains("AGE-SECRET-KEY-") {
            let reason = "a key was given in place of the name of a key file";
            return Err(Error::WrongPath(reason.into()));
        }
        let not_a_key = || {
            Error::WrongPath(format!(
                "{} is not a key file. It must hold one age identity, as `wal-tools keygen` writes it",
                path.display()
            ))
        };
        let file = File::open(path).trying_to("open the key file", path)?;
        let parsed = match IdentityFile::from_buffer(BufReader::new(file)) {
            Err(error) if error.raw_os_error().is_none() => return Err(not_a_key()),
            parsed => parsed.trying_to("read the key file", path)?,
        };
        let recipients = parsed.to_recipients().map_err(|_| not_a_key())?;
        let identities = parsed.into_identities().map_err(|_| not_a_key())?;
        // With several identities, one key file could open only a part of a backup.
        let [identity] = identities.try_into().map_err(|_| not_a_key())?;
        let [recipient] = recipients.try_into().map_err(|_| not_a_key())?;
        Ok(Self {
            identity,
            recipient: Mutex::new(recipient),
        })
    }

    /// Writes a new key to a new file that only its owner can read, and returns the public key.
    pub fn generate(path: &Path) -> Result<String> {
        #[allow(deprecated, reason = "every release of age reads this kind of key")]
        let identity = age::x25519::Identity::generate();
        let public = identity.to_public().to_string();
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o600);
        let mut file = options.open(path).trying_to("create", path)?;
        let secret = identity.to_string();
        writeln!(file, "# public key: {public}\n{}", secret.expose_secret())
            .and_then(|()| file.sync_all())
            .trying_to("write", path)?;
        let dir = path.with_file_name(".");
        let synced = File::open(&dir).and_then(|dir| dir.sync_all());
        synced.trying_to("sync", &dir)?;
        Ok(public)
    }

    pub(super) fn encrypt<W: Write>(&self, out: W) -> io::Result<StreamWriter<W>> {
        let encryptor = {
            let recipient = self.recipient.lock().expect("no holder panics");
            Encryptor::with_recipients(std::iter::once(&**recipient as &dyn Recipient))
        };
        encryptor.map_err(io::Error::other)?.wrap_output(out)
    }

    pub(super) fn decrypt<R: Read>(
        &self,
        input: R,
    ) -> std::result::Result<StreamReader<R>, DecryptError> {
        Decryptor::new(input)?.decrypt(std::iter::once(&*self.identity as &dyn Identity))
    }
}
