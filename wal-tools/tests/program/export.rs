//! `dump --base --format resp` reproduces the data in a real Redis.

use super::*;
use crate::support::dataset::{contents, write_at_random};
use crate::support::server::FREE_PORT;

#[test]
#[ignore = "needs redis-server and redis-cli, 7.4 or later, on PATH"]
fn an_export_reproduces_the_data_in_redis() -> Result<()> {
    let redis = Server::start(
        "redis-server",
        ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""],
    )?;
    for seed in 0..8 {
        let server = start("")?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut client = server.connect()?;
        write_at_random(&mut client, &mut rng, 2000)?;
        // These deadlines are lifted in time, and have passed by the time of the export.
        let lifted = "SAVE|SELECT 1|FLUSHDB|MULTI|SET lifted 1 PX 1|INCR lifted|PERSIST lifted\
            |HSET fields f 1|HPEXPIRE fields 1 FIELDS 1 f|HPERSIST fields FIELDS 1 f|EXEC";
        for command in lifted.split('|') {
            ask(&mut client, command)?;
        }
        assert_eq!(ask(&mut client, "EXISTS lifted fields")?, Reply::Integer(2));
        std::thread::sleep(std::time::Duration::from_millis(2));
        write_at_random(&mut client, &mut rng, 1000)?;

        ask(&mut redis.connect()?, "FLUSHALL")?;
        let mut dump =
            Background::start(&mut command(server.dir(), "dump data --base --format resp"))?;
        let mut pipe = Command::new("redis-cli");
        pipe.args([
            "-h",
            "127.0.0.1",
            "-p",
            &redis.address().port().to_string(),
            "--pipe",
        ]);
        let piped = Outcome::of(pipe.stdin(dump.0.stdout.take().unwrap()));
        assert!(
            piped.out.contains("errors: 0,") && dump.wait()?.success(),
            "seed {seed}: {piped:?}"
        );
        let expected = contents(&mut client)?;
        assert!(expected.len() > 50);
        assert_eq!(contents(&mut redis.connect()?)?, expected, "seed {seed}");
    }
    Ok(())
}
