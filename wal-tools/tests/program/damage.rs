//! Damage is found and mended through the real programs. `tests/simulated` flips a bit at every
//! offset.

use std::fs;

use super::*;

/// Returns a stopped server with several segments, a snapshot and a backup, and its digest.
fn sample() -> Result<(Server, String)> {
    let mut server = start("--wal-segment-bytes 4kb")?;
    let mut client = server.connect()?;
    write(&mut client, 0..100)?;
    ask(&mut client, "SAVE")?;
    write(&mut client, 100..150)?;
    let digest = digest(&mut client)?;
    assert!(server.terminate()?.success());
    text(server.dir(), "backup data backup");
    Ok((server, digest))
}

fn put_back(data: &Path, original: &BTreeMap<PathBuf, Vec<u8>>) -> Result<()> {
    fs::remove_dir_all(data)?;
    fs::create_dir_all(data.join("shard-0"))?;
    let mut all = original.iter().filter(|(_, bytes)| !bytes.is_empty());
    all.try_for_each(|(path, bytes)| fs::write(path, bytes))
}

/// Checks that `verify` and the server agree, and that the backup mends the damage. Returns whether
/// the server refused the directory.
fn check(server: &mut Server, expected: &str, culprit: &Path) -> Result<bool> {
    let name = culprit.file_name().unwrap().to_str().unwrap();
    let verified = run(server.dir(), "verify data --json");
    let report: Value = serde_json::from_str(&verified.out)?;
    assert_eq!(report["is_healthy"], verified.status == 0);
    assert!(
        verified.status == 0 || report["damage"].to_string().contains(name),
        "{report}"
    );
    match server.restart() {
        Ok(()) => assert_eq!(digest(&mut server.connect()?)?, expected),
        Err(refusal) => {
            let refusal = refusal.to_string();
            let offset = &report["damage"][0]["offset"];
            assert!(
                refusal.contains(&format!("is damaged at offset {offset}:")),
                "{refusal} {report}"
            );
            assert!(refusal.contains("wal-tools repair") && report["loads"] == false);
            assert!(text(server.dir(), "repair data --from backup").contains("with no loss"));
            server.restart()?;
            assert_eq!(digest(&mut server.connect()?)?, expected);
            server.kill()?;
            return Ok(true);
        }
    }
    assert_eq!(report["loads"], true);
    server.kill().map(|()| false)
}

#[test]
fn a_flipped_bit_gives_the_right_data_or_a_refusal_that_a_backup_mends() -> Result<()> {
    let (mut server, expected) = sample()?;
    let data = server.dir().join("data");
    let mut refusals = 0;
    let original = files(&data);
    let takes_all = std::env::var_os("RUVIO_CRASH_SEEDS").is_some();
    for (path, bytes) in &original {
        let step = if takes_all { 1 } else { bytes.len() / 12 + 1 };
        for offset in (0..bytes.len()).step_by(step) {
            put_back(&data, &original)?;
            let mut flipped = bytes.clone();
            flipped[offset] ^= 1 << (offset % 8);
            fs::write(path, flipped)?;
            refusals += u32::from(check(&mut server, &expected, path)?);
        }
    }
    assert!(refusals > 30);
    Ok(())
}

#[test]
fn a_backup_mends_a_missing_truncated_swapped_or_foreign_segment() -> Result<()> {
    let (mut server, expected) = sample()?;
    let (stranger, _) = sample()?;
    let data = server.dir().join("data");
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "wal");
    let foreign = files(&stranger.dir().join("data"))
        .into_keys()
        .find(is_segment)
        .unwrap();
    let original = files(&data);
    let segments = Vec::from_iter(original.keys().filter(|path| is_segment(path)));
    for (index, path) in segments.iter().enumerate() {
        let other = segments[(index + 1) % segments.len()];
        let faults: [&dyn Fn() -> Result<()>; 4] = [
            &|| fs::remove_file(path),
            &|| fs::write(path, &original[*path][..700]),
            &|| fs::write(path, &original[other]).and(fs::write(other, &original[*path])),
            &|| fs::copy(&foreign, path).map(drop),
        ];
        for fault in faults {
            put_back(&data, &original)?;
            fault()?;
            assert!(check(&mut server, &expected, path)?);
        }
    }
    Ok(())
}

#[test]
fn a_repair_that_loses_records_waits_for_the_order_and_lists_them() -> Result<()> {
    let (mut server, _) = sample()?;
    let dir = server.dir().to_owned();
    let kept = json(&dir, "digest data --to 0:140")["shards"][0]["digest"].clone();
    for (path, mut bytes) in files(&dir.join("data")) {
        if let Some(at) = bytes.windows(8).position(|window| window == b"item:140") {
            bytes[at] ^= 1;
            fs::write(path, bytes)?;
        }
    }
    let before = files(&dir);
    for args in ["repair data", "repair data --apply"] {
        let plan = run(&dir, args);
        assert!(
            plan.status == 1 && plan.out.contains("nothing was changed"),
            "{plan:?}"
        );
        assert!(plan.out.contains("lose: the 10 records from "));
        assert!(plan.out.contains("db0 list RPUSH list:2 item:149\n"));
    }
    assert!(files(&dir) == before);

    let report = json(&dir, "repair data --accept-loss");
    assert_eq!(report["lost_ops"].as_array().unwrap().len(), 9);
    let unreadable = &report["shards"][0]["unreadable"][0];
    assert!(unreadable["first"].as_str().unwrap().ends_with(":0:141"));
    assert_eq!(unreadable["first"], unreadable["last"]);
    assert_eq!(
        json(&dir, "inspect data")["generations"][1]["number"],
        report["new_generation"]
    );
    let aside = report["set_aside"].as_str().unwrap();
    assert_eq!(run(&dir, &format!("verify {aside}")).status, 1);
    assert!(text(&dir, "repair data").contains("nothing to repair"));
    server.restart()?;
    assert_eq!(digest(&mut server.connect()?)?, kept);
    Ok(())
}
