//! These functions turn the library's reports into lines of text.

use std::path::Path;

use indicatif::HumanBytes as Size;
use wal_tools::{
    BackupReport, CompactReport, ImportReport, InspectReport, LeftOut, LogStats, RecordRange,
    RepairReport, RestoreReport, ShardDigest, Tally, Time, VerifyReport,
};

use crate::escape::Quoted;

pub fn inspection(report: &InspectReport) -> Vec<String> {
    let kind = match report.kind {
        "backup" => "a backup",
        _ => "a data directory",
    };
    let version = report.format_version;
    let size = Size(report.bytes);
    let mut lines = vec![
        format!("{kind}, format version {version}, {size}"),
        format!("identity {}", report.identity),
    ];
    for (index, generation) in report.generations.iter().enumerate() {
        let number = generation.number;
        let since = Time(generation.number.saturating_mul(1000));
        let forks = Vec::from_iter(generation.forks.iter().map(u64::to_string)).join(", ");
        lines.push(match index {
            0 => format!("generation {number}, since {since}"),
            _ => format!("generation {number}, since {since}, after record {forks}"),
        });
    }
    for shard in &report.shards {
        lines.push(format!("shard {}", shard.shard));
        lines.extend(
            shard
                .restorable
                .iter()
                .map(|range| format!("  restorable from {range}")),
        );
        lines.extend(shard.snapshots.iter().map(|snapshot| {
            let file = &snapshot.file;
            let size = Size(snapshot.bytes);
            let point = snapshot.point;
            let uncompressed = Size(snapshot.uncompressed_bytes);
            format!("  snapshot {file}, {size} ({uncompressed} uncompressed), at {point}")
        }));
        lines.extend(shard.segments.iter().map(|segment| {
            let file = &segment.file;
            let size = Size(segment.bytes);
            match segment.last {
                Some(last) => format!("  segment {file}, {size}, up to {last}"),
                None => format!("  segment {file}, {size}, not sealed yet"),
            }
        }));
        lines.extend(shard.stats.iter().flat_map(stats));
    }
    lines.extend(report.gaps.iter().map(gap));
    lines.extend(
        report
            .damage
            .iter()
            .map(|damage| format!("damage: {damage}")),
    );
    lines
}

fn gap(range: &RecordRange) -> String {
    format!("gap: the backup lacks {range}")
}

fn stats(stats: &LogStats) -> Vec<String> {
    let row = |Tally { name, count, bytes }: &Tally| {
        let size = Size(*bytes).to_string();
        format!("    {size:>11} {count:>12}  {}", Quoted(name))
    };
    let mut lines = vec![format!("  the ops of {} records", stats.records)];
    lines.extend(stats.ops.iter().map(row));
    lines.push(if stats.prefixes_are_exact {
        "  the largest key prefixes".into()
    } else {
        "  the largest key prefixes, with at least".into()
    });
    lines.extend(stats.prefixes.iter().map(row));
    lines
}

pub fn verification(report: &VerifyReport, remedy: Option<&str>) -> Vec<String> {
    let damage = report
        .damage
        .iter()
        .map(|damage| format!("damage: {damage}"));
    let mut lines = Vec::from_iter(damage);
    lines.extend(
        report
            .unreadable
            .iter()
            .map(|range| format!("unreadable: {range}")),
    );
    lines.extend(report.gaps.iter().map(gap));
    lines.extend(report.torn_tails.iter().map(|torn| {
        let file = &torn.file;
        let bytes = torn.bytes;
        let offset = torn.offset;
        format!(
            "note: {file} has a torn tail of {bytes} bytes at offset {offset}, which start-up cuts"
        )
    }));
    lines.extend(report.shards.iter().map(|shard| {
        let number = shard.shard;
        let cursor = shard.cursor;
        match &shard.digest {
            Some(digest) => format!("shard {number} replays up to {cursor}, digest {digest}"),
            None => format!("shard {number} has the right checksums up to {cursor}"),
        }
    }));
    let Some(remedy) = remedy else {
        lines.push("healthy".into());
        return lines;
    };
    let verdict = match (report.is_backup, report.loads) {
        _ if report.loads_wrong_data => "A server or a restore would give wrong data",
        (false, true) => "A server still starts, with all the data",
        (false, false) => "A server does not start",
        (true, true) => "The latest data can still be restored",
        (true, false) => "Do not count on restoring the latest data",
    };
    let state = if report.damage.is_empty() {
        "incomplete"
    } else {
        "damaged"
    };
    lines.push(format!("{state}. {verdict}. Next: {remedy}"));
    lines
}

pub fn digests(shards: &[ShardDigest]) -> Vec<String> {
    let line =
        |shard: &ShardDigest| format!("shard {} at {} {}", shard.shard, shard.point, shard.digest);
    shards.iter().map(line).collect()
}

pub fn compaction(report: &CompactReport) -> Vec<String> {
    let before = Size(report.bytes_before);
    let after = Size(report.bytes_after);
    let mut lines = vec![format!("compacted {before} to {after}")];
    let count = report.shards.len();
    let resharded = |number| {
        format!("redistributed the keys, as generation {number}. Start with --shards {count}")
    };
    lines.extend(report.new_generation.map(resharded));
    [lines, digests(&report.shards)].concat()
}

pub fn restoration(report: &RestoreReport) -> Vec<String> {
    let summary = format!("restored, as generation {}", report.generation);
    [vec![summary], digests(&report.shards)].concat()
}

pub fn import(report: &ImportReport, dir: &Path) -> Vec<String> {
    let left_out = |LeftOut { db, name, reason }: &LeftOut| {
        let database = db.map(|db| format!("db{db} ")).unwrap_or_default();
        format!("left out: {database}{}, since {reason}", Quoted(name))
    };
    let mut lines = Vec::from_iter(report.left_out.iter().map(left_out));
    if let more @ 1.. = report.left_out_count - report.left_out.len() as u64 {
        lines.push(format!("left out: {more} more"));
    }
    lines.push(format!(
        "copied {} keys, with the digest {}",
        report.keys, report.digest
    ));
    if report.source_may_have_changed {
        lines.push(
            "the source took writes or saved meanwhile, so the copy may not be of one moment"
                .into(),
        );
    }
    let flags = report
        .settings
        .iter()
        .map(|(flag, value)| format!(" --{flag} {value}"));
    let dir = dir.display();
    let flags = String::from_iter(flags);
    lines.push(format!("serve it with: ruvio --data-dir {dir}{flags}"));
    lines
}

pub fn backup(report: &BackupReport) -> Vec<String> {
    let damage = report
        .damage
        .iter()
        .map(|damage| format!("damage: {damage}"));
    let mut lines = Vec::from_iter(damage);
    lines.extend(report.gaps.iter().map(|gap| {
        let after = gap.after;
        let next = gap.resumes_at;
        let cause = gap.cause;
        if after.cursor.sequence == next.cursor.sequence {
            format!("took a new base at {next}, since {cause}")
        } else {
            format!("took a new base at {next} after {after}, since {cause}")
        }
    }));
    lines.extend(report.missing.iter().map(gap));
    let records = report.copied_records;
    let snapshots = report.copied_snapshots;
    let size = Size(report.copied_bytes);
    lines.push(format!(
        "copied {records} records and {snapshots} snapshots, {size}"
    ));
    lines.extend(
        report
            .restorable
            .iter()
            .map(|range| format!("restorable from {range}")),
    );
    lines.extend(
        report.consumer.iter().map(|name| {
            format!("the server keeps its log for this backup, as the consumer {name}")
        }),
    );
    if !report.source_is_default {
        lines.push("note: a restore gives another branch by default, which was written later than the source".into());
    }
    if report.source_is_behind {
        let since = report.complete_until.map(|time| format!(" since {time}"));
        lines.push(format!("not up to date: the source is out of touch with its primary or its group, and may lack writes{}", since.unwrap_or_default()));
    }
    lines
}

pub fn repair(report: &RepairReport, dir: &Path) -> Vec<String> {
    if report.shards.is_empty() && report.damage.is_empty() && report.gaps.is_empty() {
        return vec!["healthy: there is nothing to repair".into()];
    }
    let damage = report
        .damage
        .iter()
        .map(|damage| format!("damage: {damage}"));
    let mut lines = Vec::from_iter(damage);
    if report.rebuilds_manifest {
        lines.push("rebuild: the manifest, from the files that are there. If the newest segment is missing too, nothing can tell".into());
    }
    if report.rebuilds_catalog {
        lines.push("rebuild: the catalog, from the files that are there".into());
    }
    lines.extend(report.gaps.iter().map(gap));
    for shard in &report.shards {
        lines.push(format!("keep: the data up to {}", shard.last));
        if shard.records_from_other > 0 || shard.snapshot_from_other {
            let snapshot = if shard.snapshot_from_other {
                " and a snapshot"
            } else {
                ""
            };
            let records = shard.records_from_other;
            lines.push(format!(
                "take: {records} records{snapshot} from the other copy"
            ));
        }
        lines.extend(shard.lost.map(|range| format!("lose: {range}")));
        lines.extend(
            shard
                .unreadable
                .iter()
                .map(|range| format!("  unreadable: {range}")),
        );
        lines.extend(
            shard.lost_history.map(|range| {
                format!("lose, as history only: {range}. A snapshot has their effect")
            }),
        );
    }
    let dir = dir.display();
    let old_files = report.set_aside.clone().unwrap_or(dir.to_string());
    let cut_shards = report.shards.iter().filter(|shard| shard.lost.is_some());
    lines.extend(cut_shards.map(|shard| {
        let last = shard.last.cursor;
        format!(
            "note: `wal-tools dump {old_files} --skip-damage --from {last}` shows the lost \
             records that can be read"
        )
    }));
    lines.push(
        match (&report.set_aside, report.new_generation, report.is_lossless) {
            (Some(aside), Some(number), _) => {
                format!("repaired, as generation {number}. The old files are in {aside}")
            }
            (Some(aside), None, true) => {
                format!("repaired with no loss. The old files are in {aside}")
            }
            (Some(aside), None, false) => format!("repaired. The old files are in {aside}"),
            (None, _, true) if report.is_applied && report.gaps.is_empty() => "repaired with no loss".into(),
            (None, _, _) if report.is_sound() => "repaired. The loss is accepted".into(),
            (None, _, _) if report.is_applied || report.damage.is_empty() && !report.gaps.is_empty() => {
                format!("the gap remains. Fill it with `wal-tools backup OTHER-BACKUP {dir}`, or add --accept-loss")
            }
            (None, _, true) => {
                format!(
                    "nothing was changed. `wal-tools repair {dir} --apply` does this, with no loss"
                )
            }
            (None, _, false) => {
                "nothing was changed. Give --from a backup that has those records, \
                             or add --accept-loss"
                    .into()
            }
        },
    );
    lines
}
