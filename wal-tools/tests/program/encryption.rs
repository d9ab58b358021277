//! A backup in a local directory can be encrypted.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

/// Checks that a command fails with one line that holds `cause`, and that it reports no damage.
#[track_caller]
pub fn assert_refused(outcome: &Outcome, cause: &str) {
    let line = &outcome.errors;
    assert!(outcome.status != 0 && outcome.out.is_empty(), "{outcome:?}");
    assert!(line.contains(cause) && line.lines().count() == 1, "{line}");
    assert!(
        !line.contains("is damaged") && !line.contains("AGE-SECRET"),
        "{line}"
    );
}

pub fn is_encrypted(bytes: &[u8]) -> bool {
    let has = |text| memchr::memmem::find(bytes, text).is_some();
    bytes.starts_with(b"age-encryption.org/v1\n") && !has(&b"RUVIO"[..]) && !has(b"item:")
}

/// Returns a stopped server with a snapshot, the keys `key` and `other`, and the backups `plain`
/// and `secret`.
fn sample(shards: usize) -> Result<Server> {
    let mut server = start(&format!("--shards {shards} --wal-segment-bytes 16kb"))?;
    let mut client = server.connect()?;
    text(server.dir(), "keygen key");
    text(server.dir(), "keygen other");
    for round in 0..2 {
        write(&mut client, round * 100..(round + 1) * 100)?;
        ask(&mut client, "SAVE")?;
        text(server.dir(), "backup data plain");
        text(server.dir(), "backup data secret --key-file key");
    }
    server.terminate()?;
    Ok(server)
}

#[test]
fn an_encrypted_directory_shows_nothing_and_restores_to_plain_files() -> Result<()> {
    for shards in [1, 2] {
        let server = sample(shards)?;
        let dir = server.dir();
        let stored = files(&dir.join("secret"));
        assert!((stored.iter()).all(|(path, bytes)| path.is_dir() || is_encrypted(bytes)));
        let restored = json(dir, "restore secret restored --key-file key");
        assert_eq!(restored["shards"], json(dir, "digest data")["shards"]);
        text(dir, "verify secret --key-file key");
        text(dir, "compact restored --key-file key");
        text(dir, "verify restored --key-file key");
        text(dir, "verify restored");
    }
    Ok(())
}

#[test]
fn a_copy_encrypts_changes_the_key_or_decrypts() -> Result<()> {
    let server = sample(2)?;
    let dir = server.dir();
    let expected = json(dir, "digest data")["shards"].take();
    for (source, copy, source_key, key) in [
        ("plain", "encrypted", "", " --key-file key"),
        ("secret", "twin", "", " --key-file key"),
        (
            "secret",
            "rekeyed",
            " --source-key-file key",
            " --key-file other",
        ),
        ("secret", "decrypted", " --source-key-file key", ""),
    ] {
        text(dir, &format!("backup {source} {copy}{source_key}{key}"));
        let stored = files(&dir.join(copy));
        let mut stored = stored.iter().filter(|(path, _)| path.is_file());
        assert!(stored.all(|(_, bytes)| is_encrypted(bytes) != key.is_empty()));
        assert_eq!(
            json(dir, &format!("digest {copy}{key}"))["shards"],
            expected
        );
    }
    Ok(())
}

#[test]
fn a_missing_wrong_or_needless_key_is_named_and_changes_nothing() -> Result<()> {
    let server = sample(1)?;
    let dir = server.dir();
    let before = files(dir);
    for (backup, cause) in [
        ("secret", "it is encrypted. Give its key"),
        ("secret --key-file other", "encrypted with another key"),
        ("plain --key-file key", "it is not encrypted"),
    ] {
        for args in [
            format!("backup data {backup}"),
            format!("restore {backup} restored"),
            format!("verify {backup}"),
            format!("inspect {backup}"),
            format!("dump {backup}"),
            format!("repair data --from {backup}"),
        ] {
            assert_refused(&run(dir, &args), cause);
        }
    }
    assert!(files(dir) == before);
    Ok(())
}

#[test]
fn a_key_file_is_private_is_never_replaced_and_is_never_quoted() -> Result<()> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let dir = scratch.path();
    let public = json(dir, "keygen key")["public_key"].clone();
    let contents = fs::read_to_string(dir.join("key"))?;
    assert!(contents.contains(public.as_str().unwrap()));
    assert_eq!(
        dir.join("key").metadata()?.permissions().mode() & 0o777,
        0o600
    );
    assert_refused(&run(dir, "keygen key"), "exists");
    assert_eq!(fs::read_to_string(dir.join("key"))?, contents);

    fs::write(dir.join("cut"), &contents[..contents.len() - 5])?;
    fs::write(dir.join("two"), contents.repeat(2))?;
    fs::write(dir.join("empty"), "")?;
    for (file, cause) in [
        ("cut", "is not a key file"),
        ("two", "is not a key file"),
        ("empty", "is not a key file"),
        ("absent", "cannot open the key file"),
        (contents.lines().last().unwrap(), "in place of the name"),
    ] {
        assert_refused(&run(dir, &format!("verify x --key-file {file}")), cause);
    }
    Ok(())
}

#[test]
fn a_damaged_header_is_damage_and_not_a_wrong_key() -> Result<()> {
    let server = sample(1)?;
    let dir = server.dir();
    let stored = files(&dir.join("secret"));
    for (path, bytes) in stored.iter().filter(|(path, _)| path.is_file()) {
        let mut changed = bytes.clone();
        // This byte lies in the wrapped file key, and stays valid base64.
        changed[90] = if bytes[90] == b'A' { b'B' } else { b'A' };
        fs::write(path, changed)?;
        let outcome = run(dir, "verify secret --key-file key");
        let name = path.file_name().unwrap().display();
        assert!(
            outcome.out.contains(&format!("{name} is damaged")),
            "{outcome:?}"
        );
        fs::write(path, bytes)?;
    }
    Ok(())
}
