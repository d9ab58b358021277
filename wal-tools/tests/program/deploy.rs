//! The backup script in `deploy/` and the shell completions work with the real program.

use super::*;

fn script(dir: &Path, action: &str) -> Command {
    let own_dir = Path::new(WAL_TOOLS).parent().unwrap().display();
    let mut command = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../deploy/ruvio-backup"
    ));
    command.arg(action).current_dir(dir);
    command.env(
        "PATH",
        format!("{own_dir}:{}", std::env::var("PATH").unwrap()),
    );
    command.env("BACKUP_SETTINGS", dir.join("settings"));
    command
}

#[test]
fn the_script_backs_up_and_its_drill_notices_a_stale_or_damaged_backup() -> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    std::fs::create_dir(dir.join("drills"))?;
    let settings = "DATA_DIR=data\nBACKUP_DIR='the backup'\nDRILL_DIR=drills\n";
    std::fs::write(dir.join("settings"), settings)?;
    write(&mut client, 0..10)?;
    assert_eq!(Outcome::of(&mut script(dir, "once")).status, 0);
    let mut follower = Background::start(&mut script(dir, "follow"))?;
    let mut lines = follower.lines();
    lines.next().unwrap();
    write(&mut client, 10..20)?;
    assert!(follower.terminate()?.success());

    let drill = Outcome::of(&mut script(dir, "drill"));
    assert!(
        drill.status == 0 && drill.out.trim().ends_with(&digest(&mut client)?),
        "{drill:?}"
    );
    let stale = Outcome::of(script(dir, "drill").env("MAX_AGE_SECONDS", "-1"));
    assert!(
        stale.status == 1 && stale.errors.contains("seconds old"),
        "{stale:?}"
    );
    let (path, mut bytes) = files(&dir.join("the backup")).pop_last().unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes)?;
    let damaged = Outcome::of(&mut script(dir, "drill"));
    assert!(
        damaged.status == 1 && damaged.out.contains("is damaged"),
        "{damaged:?}"
    );
    std::fs::remove_file(path)?;
    let incomplete = Outcome::of(&mut script(dir, "drill"));
    assert!(
        incomplete.status == 1 && incomplete.errors.contains("is missing"),
        "{incomplete:?}"
    );
    assert!(files(&dir.join("drills")).is_empty());
    Ok(())
}

#[test]
fn bash_completes_the_flags_of_a_subcommand() {
    let script = text(Path::new("."), "completions bash");
    let typing =
        "COMP_WORDS=(wal-tools dump --fol); COMP_CWORD=2; _wal__tools wal-tools --fol dump";
    let program = format!("{script}\n{typing}; echo ${{COMPREPLY[*]}}");
    let output = Command::new("bash")
        .args(["-c", &program])
        .output()
        .expect("bash runs");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--follow\n");
}
