//! A consumer reads while writes, jobs, kills and power cuts happen in a seeded order.

use super::*;
use crate::tests::rig::JobKind;

/// Runs one simulation. Every pushed item is unique, so the server's list shows which writes have
/// survived.
fn run_seed(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let profiles = [
        Durability::Always,
        Durability::Everysec,
        Durability::Snapshot,
    ];
    let mut rig = Rig::new(Config {
        durability: profiles[rng.usize(..3)],
        ..rig_keeping(0, 1 << 30).shard.config().clone()
    });
    ask(&mut rig, "CHANGES CONSUMER CREATE c");
    ask(&mut rig, "SAVE");
    let mut received = Vec::new();
    let mut cursor = "0:0:0".to_owned();
    let mut next_item = 0;
    let mut take = |messages: Vec<String>, cursor: &mut String| {
        for message in messages.iter().filter(|message| message.starts_with('[')) {
            let words = Vec::from_iter(message.trim_matches(['[', ']']).split(", "));
            assert_eq!(words[0], "change", "{message}");
            *cursor = words[1].into();
            received.extend(words[7..].iter().map(|item| format!("\"{item}\"")));
        }
    };
    for _ in 0..8 {
        let mut subscriber = Subscriber::new(&mut rig, &format!("FROM {cursor} EFFECTS"));
        let mut session = rig.connect();
        for _ in 0..rng.u32(..800) {
            let mut send = |rig: &mut Rig, command: String| {
                rig.execute(
                    &mut session,
                    words(&command.replace('G', GENERATION)).borrow(),
                );
                session.reply.clear();
            };
            match rng.u32(..100) {
                0..40 => {
                    next_item += 1;
                    send(&mut rig, format!("RPUSH list a{next_item} b{next_item}"));
                }
                40..42 => send(&mut rig, format!("changes ack c {cursor}")),
                42 => send(&mut rig, "bgsave".into()),
                43..48 => _ = rig.shard.db.log_mut().request_sync(),
                48..65 => rig.end_iteration(),
                65..75 => _ = rig.run(JobKind::Sync),
                75..82 => _ = rig.run(JobKind::Segment),
                82..85 => _ = rig.run(JobKind::Checkpoint),
                _ => take(subscriber.step(&rig), &mut cursor),
            }
        }
        let disk = if rng.bool() {
            rig.disk.after_kill()
        } else {
            rig.disk.after_power_cut(&mut rng)
        };
        rig = rig.start_on(disk).unwrap();
    }
    take(
        feed(&mut rig, &format!("FROM {cursor} EFFECTS")),
        &mut cursor,
    );
    assert_eq!(
        format!("[{}]", received.join(", ")),
        rig.ask("LRANGE list 0 -1")
    );
}

#[test]
fn a_consumer_sees_each_surviving_record_once_and_no_other() {
    for seed in 0..100 {
        println!("seed {seed}");
        run_seed(seed);
    }
}

#[test]
fn a_cursor_is_given_only_once_it_is_synced() {
    for command in [
        "CHANGES SUBSCRIBE",
        "CHANGES SUBSCRIBE FROM 0:3",
        "CHANGES CONSUMER CREATE c",
    ] {
        let mut rig = Rig::new(config(Durability::Everysec));
        write(&mut rig, 0..3);
        assert_eq!(rig.shard.log().synced_sequence(), 0);
        let mut session = rig.connect();
        rig.call(&mut session, words(command).borrow());
        assert_eq!(rig.shard.log().synced_sequence(), 3);
    }
}
