//! Change feeds rewind their readers after a restore or a repair has discarded records.

use ruvio::config::Config;
use ruvio::testing::changes::{always, ask, feed, rig_keeping, values, write};
use ruvio::testing::rig::Rig;
use wal_tools::RecoveryTarget;

use super::tools_on;

#[test]
fn a_cursor_from_an_abandoned_history_is_rewound_before_any_event() {
    let mut rig = rig_keeping(1 << 30, 0);
    let tools = tools_on(&rig.disk, &rig.clock);
    let backup = "/backup".as_ref();
    let restored = "/restored".as_ref();
    write(&mut rig, 0..100);
    tools
        .open_backup("/srv/data".as_ref(), backup, None, false)
        .unwrap()
        .run()
        .unwrap();
    write(&mut rig, 100..200);
    rig.clock.advance_ms(7);
    tools
        .restore(backup, restored, RecoveryTarget::Latest)
        .unwrap();
    let config = Config {
        data_dir: restored.into(),
        ..rig.shard.config().clone()
    };
    let mut rig = Rig::open(config, rig.disk.clone(), rig.clock.clone()).unwrap();
    write(&mut rig, 1000..1150);

    let messages = feed(&mut rig, "FROM G:0:200 VALUES");
    assert_eq!(
        messages[..2],
        ["1800000000007:0:100", "[rewound, 1800000000007:0:100]"]
    );
    assert_eq!(values(&messages), Vec::from_iter(1000..1150));
    assert_eq!(feed(&mut rig, "FROM G:0:100 VALUES")[1..], messages[2..]);
    let refusal = ask(&mut rig, "CHANGES CONSUMER CREATE c FROM G:0:200");
    assert_eq!(
        refusal,
        "-ERR change cursor is in a history that was abandoned"
    );
}

#[test]
fn after_a_lossy_repair_a_consumer_is_rewound_to_its_last_acknowledgement() {
    let mut rig = always();
    ask(&mut rig, "CHANGES CONSUMER CREATE c");
    write(&mut rig, 0..10);
    ask(&mut rig, "CHANGES ACK c 0:6");
    ask(&mut rig, "SET doomed 1");
    let disk = rig.stop().unwrap();
    disk.edit(&disk.paths(".wal")[0], |bytes| {
        let at = memchr::memmem::find(bytes, b"doomed").unwrap();
        bytes[at] ^= 1;
    });
    let tools = tools_on(&disk, &rig.clock);
    tools
        .plan_repair("/srv/data".as_ref(), None)
        .unwrap()
        .apply(true)
        .unwrap();
    let mut rig = rig.start_on(disk).unwrap();
    assert_eq!(ask(&mut rig, "CHANGES ACK c G:0:6"), "OK");
    let messages = feed(&mut rig, "CONSUMER c VALUES");
    assert_eq!(
        (&*messages[1], values(&messages)),
        ("[rewound, 1800000000001:0:6]", (5..10).collect())
    );
    ask(&mut rig, "CHANGES ACK c 1800000000001:0:6");
    assert_eq!(feed(&mut rig, "CONSUMER c VALUES")[1..], messages[2..]);
}
