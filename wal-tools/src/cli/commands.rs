//! Each subcommand calls the library here, and prints its report.

use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use clap::CommandFactory;
use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};
use wal_tools::{
    DumpOptions, Error, RecoveryTarget, Repair, RepairMode, RepairReport, Result, Tools,
    VerifyReport,
};

use crate::args::{self, Format, Subcommand};
use crate::backup::backup;
use crate::describe;
use crate::events::{JsonEvent, Printer, write_text};
use crate::output::{Output, ignore_broken_pipe};
use crate::path_checks::{check_outside, check_owner};

/// Runs a subcommand. Returns false if it found damage or left something out, which makes the exit
/// status 1.
pub fn run(tools: &Tools, command: Subcommand, output: &mut Output) -> Result<bool> {
    match command {
        Subcommand::Inspect { dir, stats } => {
            let report = tools.inspect(&dir, stats)?;
            output.report(&report, describe::inspection)?;
            return Ok(report.damage.is_empty());
        }
        Subcommand::Verify {
            dir,
            checksums_only,
        } => return verify(tools, &dir, !checksums_only, output),
        Subcommand::Dump(options) => return dump(tools, options, output),
        Subcommand::Digest { dir, to } => {
            #[derive(Serialize)]
            struct Digests<T> {
                shards: T,
            }
            let shards =
                tools.digest(&dir, to.map_or(RecoveryTarget::Latest, RecoveryTarget::To))?;
            output.report(&Digests { shards }, |all| describe::digests(&all.shards))?;
        }
        Subcommand::Repair(options) => return repair(tools, options, output),
        Subcommand::Compact { dir, shards } => {
            check_owner(&dir)?;
            let report = tools.compact_and_reshard(&dir, shards.map(usize::from))?;
            output.report(&report, describe::compaction)?;
        }
        Subcommand::Backup(options) => return backup(tools, &options, output),
        Subcommand::Restore(options) => {
            check_outside(&options.src, &options.dir)?;
            let report = tools.restore(&options.src, &options.dir, options.target())?;
            output.report(&report, describe::restoration)?;
        }
        Subcommand::Import { url, dir } => {
            let password = std::env::var_os("REDISCLI_AUTH");
            let password = password.as_ref().map(|password| password.to_string_lossy());
            let report = tools.import(&url, password.as_deref(), &dir, output.count_keys())?;
            output.report(&report, |report| describe::import(report, &dir))?;
            return Ok(report.left_out.is_empty());
        }
        Subcommand::Keygen { file } => {
            let report = serde_json::json!({ "public_key": wal_tools::Key::generate(&file)? });
            let advice = "Keep a copy off this machine: no backup can be restored without its key";
            output.report(&report, |_| {
                vec![format!("wrote a new key to {}. {advice}", file.display())]
            })?;
        }
        Subcommand::Completions { shell } => {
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
            ignore_broken_pipe(written.map_err(Error::Output))?;
        }
    }
    Ok(true)
}

fn verify(tools: &Tools, dir: &Path, replays: bool, output: &mut Output) -> Result<bool> {
    #[derive(Serialize)]
    struct VerifyOutput {
        is_healthy: bool,
        #[serde(flatten)]
        report: VerifyReport,
        remedy: Option<String>,
    }
    let report = tools.verify(dir, replays)?;
    let is_healthy = report.damage.is_empty() && report.gaps.is_empty();
    let remedy = (!is_healthy).then(|| {
        if report.damage.is_empty() {
            format!(
                "wal-tools backup OTHER-BACKUP {0}, or wal-tools repair {0} --accept-loss",
                dir.display()
            )
        } else if report.is_backup {
            format!("wal-tools repair {} [--from SERVER-OR-COPY]", dir.display())
        } else {
            format!("wal-tools repair {} [--from BACKUP]", dir.display())
        }
    });
    let verdict = VerifyOutput {
        is_healthy,
        report,
        remedy,
    };
    output.report(&verdict, |verdict| {
        describe::verification(&verdict.report, verdict.remedy.as_deref())
    })?;
    Ok(is_healthy)
}

fn dump(tools: &Tools, options: args::Dump, output: &mut Output) -> Result<bool> {
    let format = if output.is_json {
        Format::Json
    } else {
        options.format
    };
    // A program further down a pipe may be printing to the terminal too.
    if options.follow || !is_redirected_to_a_file(output) {
        output.hide_progress();
    }
    let selection = DumpOptions {
        shard: options.shard,
        from: options.from,
        to: options.to,
        since: options.since,
        until: options.until,
        pattern: options.pattern.map(OsStringExt::into_vec),
        with_base: options.base,
        for_replay: format == Format::Resp,
        follows: options.follow,
        skips_damage: options.skip_damage,
    };
    if format == Format::Resp && output.out.get_ref().is_terminal() {
        let reason = "--format resp gives raw bytes: send it to a pipe or a file";
        return Err(Error::Refused(reason.into()));
    }
    let mut printer = Printer::new(&mut output.out, format);
    let dumped = match tools.dump(&options.dir, &selection, &mut printer) {
        Err(error) if error.is_damage() && !options.skip_damage => Err(Error::Refused(format!(
            "{error}. `dump --skip-damage` goes on after the damage, and `wal-tools verify` tells more"
        ))),
        dumped => dumped,
    };
    let is_whole = printer.is_whole();
    let finished = printer.finish().map_err(Error::Output);
    ignore_broken_pipe(dumped.and(finished)).map(|()| is_whole)
}

fn is_redirected_to_a_file(output: &Output) -> bool {
    use rustix::fs::{FileType, fstat};
    fstat(output.out.get_ref()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
}

fn repair(tools: &Tools, options: args::RepairArgs, output: &mut Output) -> Result<bool> {
    #[derive(Serialize)]
    struct WithLostOps<'a> {
        #[serde(flatten)]
        report: &'a RepairReport,
        #[serde(serialize_with = "serialize_lost_ops")]
        lost_ops: &'a Repair<'a>,
    }
    let args::RepairArgs { dir, from, .. } = &options;
    let should_apply = options.apply || options.accept_loss || from.is_some();
    if should_apply {
        check_owner(dir)?;
    }
    if tools.is_backup(dir)? {
        let mode = match (options.accept_loss, should_apply) {
            (true, _) => RepairMode::AcceptLoss,
            (false, true) => RepairMode::Lossless,
            (false, false) => RepairMode::Plan,
        };
        let report = tools.repair_backup(dir, from.as_deref(), mode)?;
        output.report(&report, |report| describe::repair(report, dir))?;
        return Ok(report.is_sound());
    }
    let mut repair = tools.plan_repair(dir, from.as_deref())?;
    let is_sound = if should_apply {
        repair.apply(options.accept_loss)?
    } else {
        !repair.is_needed()
    };
    output.hide_progress();
    if !output.is_json {
        let out = &mut output.out;
        ignore_broken_pipe(repair.lost_ops(|event| {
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

/// Serializes the lost ops as they are read, since there can be more of them than memory holds.
fn serialize_lost_ops<S: Serializer>(
    repair: &&Repair,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    let mut list = to.serialize_seq(None)?;
    let mut failure = None;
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
