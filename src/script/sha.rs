//! Clients name a script by the SHA-1 of its text.

use super::watchdog::CheckTime;

const CHUNK_BYTES: usize = 64 << 10;

/// A script's SHA-1, as 40 lower-case hex digits.
pub type Sha = [u8; 40];

/// Hashes `text`, and checks the time limit as it goes.
pub fn sha1_hex(text: &[u8], check_time: &CheckTime) -> mlua::Result<String> {
    let mut hasher = sha1_smol::Sha1::new();
    for chunk in text.chunks(CHUNK_BYTES) {
        check_time()?;
        hasher.update(chunk);
    }
    Ok(hasher.digest().to_string())
}
