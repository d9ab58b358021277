//! These tests damage the files of a running server on the real disk.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::*;
use crate::shards::{expect, show};

fn await_info(server: &Server, is_met: impl Fn(&str) -> bool) -> Result<()> {
    let mut client = server.connect()?;
    poll("the scrub", || {
        Ok(is_met(&show(ask(&mut client, "INFO persistence")?)).then_some(()))
    })
}

fn is_mended(info: &str, found: u32) -> bool {
    info.contains("damaged_files:0") && info.contains(&format!("damaged_files_found:{found}"))
}

/// Changes the byte at `offset` in the first file of shard 0 that has this ending.
pub fn damage(server: &Server, ending: &str, offset: u64) -> Result<PathBuf> {
    let entries = fs::read_dir(server.dir().join("data/shard-0"))?;
    let paths = entries.map(|entry| entry.unwrap().path());
    let of_kind = paths.filter(|path| path.extension().is_some_and(|found| found == ending));
    let path = of_kind.min().unwrap();
    let file = fs::File::options().read(true).write(true).open(&path)?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset)?;
    file.write_all_at(&[!byte[0]], offset)?;
    Ok(path)
}

#[test]
fn damage_on_an_idle_server_is_logged_counted_and_mended() -> Result<()> {
    let mut server = start("--durability always")?;
    expect(&mut server.connect()?, "SET a 1 => OK\nSAVE => OK");
    // The restart seals the first segment.
    server.restart()?;
    await_info(&server, |info| !info.contains("scrub_passes:0"))?;
    assert!(!server.log()?.contains("scrub") && !server.log()?.contains("damage"));
    damage(&server, "wal", 675)?;
    await_info(&server, |info| is_mended(info, 1))?;
    damage(&server, "snap", 10)?;
    await_info(&server, |info| is_mended(info, 2))?;
    assert_eq!(server.log()?.matches("found damage").count(), 2);
    let metrics = show(ask(&mut server.connect()?, "INFO prometheus")?);
    assert!(metrics.contains("ruvio_damaged_files_found_total{shard=\"0\"} 2"));
    server.restart()?;
    expect(&mut server.connect()?, "GET a => 1");
    Ok(())
}

#[test]
fn a_replica_and_its_primary_mend_their_files_after_a_full_resync() -> Result<()> {
    let primary = start("--durability always")?;
    let replica = start("--durability always")?;
    expect(&mut primary.connect()?, "SET a 1 => OK\nSAVE => OK");
    await_info(&replica, |info| !info.contains("scrub_passes:0"))?;
    let mut client = replica.connect()?;
    let follow = format!("REPLICAOF 127.0.0.1 {} => OK", primary.address().port());
    expect(&mut client, &follow);
    poll("the copy", || {
        Ok((show(ask(&mut client, "GET a")?) == "1").then_some(()))
    })?;
    assert!(!replica.log()?.contains("damage"));
    damage(&replica, "wal", 20)?;
    await_info(&replica, |info| is_mended(info, 1))?;
    expect(&mut primary.connect()?, "SET b 2 => OK\nWAIT 1 0 => 1");
    // The primary's rescue does not cost the replica its place either.
    damage(&primary, "wal", 20)?;
    await_info(&primary, |info| is_mended(info, 1))?;
    expect(&mut primary.connect()?, "SET c 3 => OK\nWAIT 1 0 => 1");
    expect(&mut client, "MGET a b c => [1 2 3]");
    assert_eq!(replica.log()?.matches("starting a full resync").count(), 1);
    Ok(())
}
