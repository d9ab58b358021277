//! The tools work on a server with several shards, and on a member of a cluster.

use super::*;

#[test]
fn a_flush_of_several_shards_is_undone_from_its_last_line_and_the_result_resharded() -> Result<()> {
    let mut server = start("--shards 3 --wal-segment-bytes 16kb")?;
    let mut client = server.connect_to(2)?;
    write(&mut client, 0..100)?;
    support::migration::move_slots(&mut client, "0-5000", 2)?;
    ask(&mut client, "FLUSHALL")?;
    server.terminate()?;
    let dir = server.dir();
    let ops = json_lines(server.dir(), "dump data");
    let first_of = |kind: &str| ops.iter().find(|op| op["type"] == kind).unwrap();
    assert!(
        first_of("moved")["note"]
            .as_str()
            .unwrap()
            .starts_with("slots 0-5000")
    );
    let last_flush = ops.iter().rfind(|op| op["type"] == "flush").unwrap();
    let cursor = last_flush["cursor"].as_str().unwrap();
    text(dir, &format!("restore data restored --before {cursor}"));
    assert!(text(dir, "compact restored --shards 1").contains("Start with --shards 1"));

    let unsharded = start("")?;
    write(&mut unsharded.connect()?, 0..100)?;
    assert_eq!(
        served(&dir.join("restored"))?,
        digest(&mut unsharded.connect()?)?
    );
    Ok(())
}

/// Each member has given slots away and taken some, and `a` has frozen further slots that `b` has a
/// copy of.
#[test]
fn a_member_of_a_cluster_is_exported_and_restored_with_its_own_keys_only() -> Result<()> {
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/v1-cluster/.");
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let dir = scratch.path();
    assert!(
        Command::new("cp")
            .args(["-r", golden])
            .arg(dir)
            .status()?
            .success()
    );
    for (group, own) in [("a", &["{a}", "{c}", "{f}", "{f}2"][..]), ("b", &["{b}"])] {
        text(dir, &format!("backup {group} {group}-backup"));
        text(dir, &format!("restore {group}-backup {group}-restored"));
        for source in [group.into(), format!("{group}-restored")] {
            text(dir, &format!("verify {source}"));
            let commands = text(dir, &format!("dump {source} --base --format resp"));
            let mut keys = Vec::from_iter(commands.lines().filter(|line| line.starts_with('{')));
            keys.sort_unstable();
            assert_eq!(keys, own, "{source}");
        }
        let refused = run(dir, &format!("compact {group} --shards 2"));
        assert!(refused.status == 1 && refused.errors.contains("is in a cluster"));
    }
    Ok(())
}
