use super::*;

#[test]
fn a_flush_of_several_shards_is_undone_from_its_first_line_and_the_result_resharded() -> Result<()>
{
    let mut server = start("--shards 3 --wal-segment-bytes 16kb")?;
    let mut client = server.connect_to(2)?;
    write(&mut client, 0..100)?;
    support::moves::move_slots(&mut client, "0-5000", 2)?;
    ask(&mut client, "FLUSHALL")?;
    server.terminate()?;
    let (dir, ops) = (server.dir(), json_lines(server.dir(), "dump data"));
    let first_of = |kind: &str| ops.iter().find(|op| op["type"] == kind).unwrap();
    assert!(
        first_of("moved")["note"]
            .as_str()
            .unwrap()
            .starts_with("slots 0-5000")
    );
    let cursor = first_of("flush")["cursor"].as_str().unwrap();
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
