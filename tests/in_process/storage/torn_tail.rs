//! These tests cut the log's last write short, and expect each record to be whole or absent.

use super::*;
use crate::resp::OwnedRequest;
use crate::tests::rig::JobKind;

#[test]
fn junk_at_the_tail_is_set_aside() {
    let mut rig = always();
    write_keys(&mut rig, 0..100);
    let (segment, _) = find_in_log(&rig.disk, "value:99");
    let bytes = &rig.disk.files()[&segment];
    // The last byte of a plain `SET` is a zero.
    let end = end_of_data(bytes) + 1;
    let random: Vec<u8> = (0..700)
        .map(|number| (number * 37 % 255 + 1) as u8)
        .collect();
    let half_a_record = bytes[end - 60..end - 20].to_vec();

    for junk in [vec![0; 700], random, half_a_record] {
        let places = rig.disk.paths(".wal").into_iter().map(|path| (path, None));
        for (path, offset) in places.chain([(segment.clone(), Some(end))]) {
            let disk = rig.disk.after_kill();
            disk.edit(&path, |bytes| match offset {
                Some(offset) => bytes[offset..offset + junk.len()].copy_from_slice(&junk),
                None => bytes.extend(&junk),
            });
            let mut restarted = rig.start_on(disk.clone()).unwrap();
            assert_eq!(restarted.ask("DBSIZE"), "100");
            let kept: Vec<_> = disk
                .paths(".torn")
                .iter()
                .map(|path| disk.files()[path].clone())
                .collect();
            if junk.iter().any(|byte| *byte != 0) {
                assert!(kept.len() == 1 && kept[0].ends_with(&junk[..end_of_data(&junk)]));
            } else {
                assert!(kept.is_empty());
            }
        }
    }
}

#[test]
fn a_transaction_cut_at_any_byte_is_whole_or_absent() {
    cut_at_each_byte(&["MULTI", "SET {t}a 1", "SET {t}b 2", "EXEC"]);
}

#[test]
fn a_script_cut_at_any_byte_is_whole_or_absent() {
    cut_at_each_byte(&[
        r#"EVAL "for i, key in ipairs(KEYS) do redis.call('SET', key, i) end" 2 {t}a {t}b"#,
    ]);
}

fn cut_at_each_byte(commands: &[&str]) {
    let mut rig = always();
    write_keys(&mut rig, 0..3);
    let (segment, _) = find_in_log(&rig.disk, "value:2");
    let start = end_of_data(&rig.disk.files()[&segment]);
    let mut session = rig.connect();
    for command in commands {
        rig.call(&mut session, words(command).borrow());
    }
    let end = end_of_data(&rig.disk.files()[&segment]);

    for cut in start + 1..=end {
        let disk = rig.disk.after_kill();
        disk.edit(&segment, |bytes| bytes[cut..].fill(0));
        let mut restarted = rig.start_on(disk).unwrap();
        assert_eq!(restarted.ask("SET c 3"), "OK");
        let disk = restarted
            .disk
            .after_power_cut(&mut fastrand::Rng::with_seed(cut as u64));
        let expected = if cut == end {
            r#"["1", "2", "3"]"#
        } else {
            r#"[nil, nil, "3"]"#
        };
        assert_eq!(
            rig.start_on(disk).unwrap().ask("MGET {t}a {t}b c"),
            expected,
            "cut at {cut}"
        );
    }
}

#[test]
fn a_value_that_holds_frames_does_not_prove_a_sync() {
    let mut other = always();
    write_keys(&mut other, 0..50);
    let (segment, _) = find_in_log(&other.disk, "value:49");
    let frames = other.disk.files()[&segment][..4000].to_vec();

    let mut rig = always();
    rig.settle();
    let mut session = rig.connect();
    let request: OwnedRequest = [&b"SET"[..], b"forged", &frames].into_iter().collect();
    rig.call(&mut session, request.borrow());
    let (segment, offset) = find_in_log(&rig.disk, "forged");
    rig.disk.edit(&segment, |bytes| bytes[offset] = 0);
    assert_eq!(rig.kill_and_restart().ask("DBSIZE"), "0");
}

#[test]
fn a_crash_loop_does_not_pile_up_segments() {
    let mut rig = always();
    for round in 0..40 {
        write_keys(&mut rig, round..round + 1);
        rig = rig.kill_and_restart();
        rig.settle();
        assert_eq!(
            rig.disk.files().len(),
            3,
            "a manifest, a segment and a spare"
        );
    }
    assert_eq!(rig.ask("DBSIZE"), "40");
}

#[test]
fn a_record_larger_than_a_segment_fits_and_is_atomic() {
    let mut rig = always();
    assert_eq!(rig.ask("SET small 1"), "OK");
    let value = "v".repeat(700_000);
    let mut session = rig.connect();
    let request: OwnedRequest = ["SET", "large", &value].into_iter().collect();
    while rig.execute(&mut session, request.borrow()) != Outcome::Done {
        rig.settle();
    }
    rig.end_iteration();
    assert!(rig.work(JobKind::Sync, 1).is_some());
    assert_eq!(rig.kill_and_restart().ask("STRLEN large"), "700000");

    let (segment, offset) = find_in_log(&rig.disk, "large");
    rig.disk
        .edit(&segment, |bytes| bytes[offset + 400_000..][..512].fill(0));
    assert_eq!(rig.kill_and_restart().ask("KEYS *"), r#"["small"]"#);
}

#[test]
fn log_that_was_synced_a_second_before_the_crash_is_missed_when_it_is_zeroed() {
    // Neither the phase of the timer nor a steady load may delay the synced position.
    for phase_ms in [0, 130, 260, 499] {
        let mut rig = always();
        rig.clock.advance_ms(phase_ms);
        write_keys(&mut rig, 0..10);
        for number in 10..50 {
            rig.clock.advance_ms(25);
            write_keys(&mut rig, number..number + 1);
        }
        let disk = rig.disk.after_kill();
        let (segment, offset) = find_in_log(&disk, "value:9");
        disk.edit(&segment, |bytes| bytes[offset..].fill(0));
        assert!(refusal(&rig, &disk).contains("the log was synced up to record"));
    }
}
