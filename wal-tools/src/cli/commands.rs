//! Runs each command, and says whether all was well.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::CommandFactory;
use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};
use wal_tools::{
    Backup, BackupReport, Error, Repair, RepairReport, Result, Selection, Target, Tools,
    Verification,
};

use crate::args::{self, Command, Format};
use crate::describe;
use crate::events::{JsonEvent, Printer, write_text};
use crate::guard::{check_outside, check_owner};
use crate::output::{Output, unless_closed};
use crate::signals::stop_by_flag;

const BACKUP_INTERVAL: Duration = Duration::from_millis(500);

pub fn run(tools: &Tools, command: Command, output: &mut Output) -> Result<bool> {
    match command {
        Command::Inspect { dir, stats } => {
            let report = tools.inspect(&dir, stats)?;
            output.report(&report, describe::inspection)?;
            return Ok(report.damage.is_empty());
        }
        Command::Verify {
            dir,
            checksums_only,
        } => return verify(tools, &dir, !checksums_only, output),
        Command::Dump(options) => dump(tools, options, output)?,
        Command::Digest { dir, to } => {
            #[derive(Serialize)]
            struct Digests<T> {
                shards: T,
            }
            let shards = tools.digest(&dir, to.map_or(Target::Latest, Target::To))?;
            output.report(&Digests { shards }, |all| describe::digests(&all.shards))?;
        }
        Command::Repair(options) => return repair(tools, options, output),
        Command::Compact { dir, shards } => {
            check_owner(&dir)?;
            let report = tools.compact_into(&dir, shards.map(usize::from))?;
            output.report(&report, describe::compaction)?;
        }
        Command::Backup(options) => return backup(tools, options, output),
        Command::Restore(options) => {
            check_outside(&options.src, &options.dir)?;
            let report = tools.restore(&options.src, &options.dir, options.target())?;
            output.report(&report, describe::restoration)?;
        }
        Command::Import { url, dir } => {
            let password = std::env::var_os("REDISCLI_AUTH");
            let password = password.as_ref().map(|it| it.to_string_lossy());
            let report = tools.import(&url, password.as_deref(), &dir, output.count_keys())?;
            output.report(&report, |report| describe::import(report, &dir))?;
            return Ok(report.left_out.is_empty());
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut args::Options::command(),
                "wal-tools",
                &mut script,
            );
            // clap_complete spells a name with a hyphen in two ways, and bash then finds no case.
            let script =
                String::from_utf8_lossy(&script).replace("wal__subcmd__tools", "wal__tools");
            let written = output
                .out
                .write_all(script.as_bytes())
                .and_then(|()| output.out.flush());
            unless_closed(written.map_err(Error::Output))?;
        }
    }
    Ok(true)
}

fn verify(tools: &Tools, dir: &Path, replays: bool, output: &mut Output) -> Result<bool> {
    #[derive(Serialize)]
    struct Verdict {
        is_healthy: bool,
        #[serde(flatten)]
        report: Verification,
        remedy: Option<String>,
    }
    let report = tools.verify(dir, replays)?;
    let is_healthy = report.damage.is_empty();
    let remedy = (!is_healthy).then(|| match report.is_backup {
        true => "wal-tools backup, into a new directory".into(),
        false => format!("wal-tools repair {} [--from BACKUP]", dir.display()),
    });
    let verdict = Verdict {
        is_healthy,
        report,
        remedy,
    };
    output.report(&verdict, |verdict| {
        describe::verification(&verdict.report, verdict.remedy.as_deref())
    })?;
    Ok(is_healthy)
}

fn dump(tools: &Tools, options: args::Dump, output: &mut Output) -> Result {
    let format = if output.is_json {
        Format::Json
    } else {
        options.format
    };
    // A program further down a pipe may be printing to the terminal too.
    if options.follow || !is_redirected_to_a_file(output) {
        output.hide_progress();
    }
    let selection = Selection {
        shard: options.shard,
        from: options.from,
        to: options.to,
        since: options.since,
        until: options.until,
        pattern: options.pattern.map(OsStringExt::into_vec),
        with_base: options.base,
        is_replayed: format == Format::Resp,
        follows: options.follow,
    };
    if format == Format::Resp && output.out.get_ref().is_terminal() {
        let reason = "--format resp gives raw bytes: send it to a pipe or a file";
        return Err(Error::Refused(reason.into()));
    }
    let dumped = tools.dump(
        &options.dir,
        &selection,
        &mut Printer::new(&mut output.out, format),
    );
    let flushed = output.out.flush().map_err(Error::Output);
    unless_closed(dumped.and(flushed))
}

fn is_redirected_to_a_file(output: &Output) -> bool {
    use rustix::fs::{FileType, fstat};
    fstat(output.out.get_ref()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
}

fn repair(tools: &Tools, options: args::Repair, output: &mut Output) -> Result<bool> {
    #[derive(Serialize)]
    struct WithLostOps<'a> {
        #[serde(flatten)]
        report: &'a RepairReport,
        #[serde(serialize_with = "serialize_lost_ops")]
        lost_ops: &'a Repair<'a>,
    }
    let args::Repair { dir, from, .. } = &options;
    let is_ordered = options.apply || options.accept_loss || from.is_some();
    if is_ordered {
        check_owner(dir)?;
    }
    let mut repair = tools.plan_repair(dir, from.as_deref())?;
    let is_sound = match is_ordered {
        true => repair.carry_out(options.accept_loss)?,
        false => !repair.is_needed(),
    };
    output.hide_progress();
    if !output.is_json {
        let out = &mut output.out;
        unless_closed(repair.lost_ops(|event| {
            out.write_all(b"lose: ")
                .and_then(|()| write_text(out, event))
        }))?;
    }
    let whole = WithLostOps {
        report: &repair.report,
        lost_ops: &repair,
    };
    output.report(&whole, |whole| describe::repair(whole.report, dir))?;
    Ok(is_sound)
}

/// There can be more of them than memory holds.
fn serialize_lost_ops<S: Serializer>(
    repair: &&Repair,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    let (mut list, mut failure) = (to.serialize_seq(None)?, None);
    let listed = repair.lost_ops(|event| {
        failure = list.serialize_element(&JsonEvent::of(event)).err();
        failure
            .as_ref()
            .map_or(Ok(()), |_| Err(std::io::ErrorKind::Other.into()))
    });
    match failure.or(listed.err().map(S::Error::custom)) {
        Some(failure) => Err(failure),
        None => list.end(),
    }
}

fn backup(tools: &Tools, options: args::Backup, output: &mut Output) -> Result<bool> {
    let args::Backup { dir, dest, .. } = &options;
    check_outside(dir, dest)?;
    check_owner(dest)?;
    let mut backup = tools.open_backup(dir, dest, options.keep, options.follow)?;
    let outcome = match options.follow {
        true => follow(&mut backup, output),
        false => backup.run().and_then(|report| {
            output.report(&report, describe::backup)?;
            Ok(report.damage.is_empty())
        }),
    };
    let closed = backup.close();
    outcome.and_then(|is_well| closed.map(|()| is_well))
}

/// Reports the first run and the last, and those that find a gap or new damage. Each report counts
/// what was copied since the one before.
fn follow(backup: &mut Backup, output: &mut Output) -> Result<bool> {
    let is_told_to_stop = Arc::new(AtomicBool::new(false));
    let (mut known_damage, mut unreported) = (HashSet::new(), BackupReport::default());
    for runs in 0_u64.. {
        let (start, is_last) = (Instant::now(), is_told_to_stop.load(Ordering::Relaxed));
        if is_last {
            backup.stop_following();
        }
        let mut report = backup.run()?;
        // The first run can be long, and a signal may end it as a kill would.
        if runs == 0 {
            stop_by_flag(&is_told_to_stop);
        }
        (report.damage).retain(|damage| known_damage.insert((damage.file.clone(), damage.offset)));
        report.copied_records += unreported.copied_records;
        report.copied_snapshots += unreported.copied_snapshots;
        report.copied_bytes += unreported.copied_bytes;
        if runs == 0 || is_last || !report.gaps.is_empty() || !report.damage.is_empty() {
            output.report(&std::mem::take(&mut report), describe::backup)?;
        }
        unreported = report;
        if is_last {
            break;
        }
        std::thread::sleep(BACKUP_INTERVAL.saturating_sub(start.elapsed()));
    }
    Ok(known_damage.is_empty())
}
