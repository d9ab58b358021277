//! A replica's directory can serve as the other copy in a repair.

use super::*;

#[test]
fn a_replicas_directory_mends_its_primary() -> Result<()> {
    let mut primary = start("--wal-segment-bytes 16kb")?;
    let mut client = primary.connect()?;
    write(&mut client, 0..300)?;
    let address = primary.address();
    let replica = start(&format!(
        "--replication-role replica --replication-primary {address}"
    ))?;
    write(&mut client, 300..600)?;
    ask(&mut client, "WAIT 1 0")?;
    let expected = digest(&mut client)?;
    primary.terminate()?;

    let holds = |bytes: &[u8]| bytes.windows(8).position(|window| window == b"item:123");
    let mut files = files(&primary.dir().join("data")).into_iter();
    let (path, mut bytes) = files.find(|(_, bytes)| holds(bytes).is_some()).unwrap();
    let offset = holds(&bytes).unwrap();
    bytes[offset] ^= 1;
    std::fs::write(primary.dir().join("data").join(path), bytes)?;
    assert!(primary.restart().is_err());

    let other = replica.dir().join("data");
    text(
        primary.dir(),
        &format!("repair data --from {}", other.display()),
    );
    primary.restart()?;
    assert_eq!(digest(&mut primary.connect()?)?, expected);
    Ok(())
}
