//! The tools carry functions and users along, and never print the hash of a password.

use super::*;

const LIBRARY: &str = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";
/// The first digits of the SHA-256 of `secret`.
const HASH: &str = "2bb80d537b1da3e3";

#[test]
fn functions_and_users_survive_a_backup_a_restore_and_resharding() -> Result<()> {
    let mut server = start("--shards 2")?;
    let mut client = server.connect()?;
    client.call(&["FUNCTION", "LOAD", LIBRARY])?;
    ask(&mut client, "ACL SETUSER app on >secret ~* +@all")?;
    ask(&mut client, "SAVE")?;
    server.terminate()?;
    let dir = server.dir();
    text(dir, "backup data backup");
    for (options, status) in [
        ("--shard 0", 0),
        ("--base", 0),
        ("--format json", 0),
        ("--format resp", 1),
        ("--format resp --base", 1),
    ] {
        let outcome = run(dir, &format!("dump data {options}"));
        assert_eq!(outcome.status, status, "{outcome:?}");
        let dump = outcome.out + &outcome.errors;
        assert!(!dump.contains(HASH) && !dump.contains("secret"), "{dump}");
    }
    assert!(text(dir, "dump data").contains("app"));
    text(dir, "restore backup restored");
    text(dir, "compact restored --shards 3");

    let restored = dir.join("restored");
    let server = start(&format!("--shards 3 --data-dir {}", restored.display()))?;
    let mut client = server.connect()?;
    ask(&mut client, "AUTH app secret")?;
    assert_eq!(ask(&mut client, "FCALL one 1 {a}")?, Reply::Integer(1));
    let Reply::Array(users) = ask(&mut client, "ACL LIST")? else {
        panic!("ACL LIST gives an array")
    };
    assert!(users[0].text().unwrap().contains(HASH));
    Ok(())
}
