//! The setting `maxmemory-clients` has a default that depends on the machine's memory.

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use super::kind::{ByteSize, ValueKind};
use super::units::{GIB, PIB};

const AUTO: &str = "auto";
const AUTO_BYTES_MAX: u64 = 2 * GIB;

/// This kind takes a size, or the word `auto`, which is stored as `None`.
pub struct SizeOrAuto;

const SIZE: ByteSize = ByteSize(0..=PIB);

impl ValueKind<Option<usize>> for SizeOrAuto {
    const PLACEHOLDER: &str = "SIZE";

    fn expected(&self) -> String {
        format!("{}, or {AUTO}", ValueKind::<usize>::expected(&SIZE))
    }

    fn parse(&self, text: &str) -> Option<Option<usize>> {
        if text.trim().eq_ignore_ascii_case(AUTO) {
            return Some(None);
        }
        SIZE.parse(text).map(Some)
    }

    fn show(&self, value: &Option<usize>) -> String {
        value.map_or(AUTO.into(), |bytes| SIZE.show(&bytes))
    }

    fn to_toml(&self, value: &Option<usize>) -> toml_edit::Value {
        value.map_or(AUTO.into(), |bytes| SIZE.to_toml(&bytes))
    }
}

/// Returns the budget that `auto` stands for on this machine.
pub fn automatic_budget_bytes(max_value_bytes: usize) -> usize {
    static AVAILABLE_BYTES: LazyLock<Option<u64>> = LazyLock::new(available_bytes);
    automatic_bytes(*AVAILABLE_BYTES, max_value_bytes)
}

fn automatic_bytes(available_bytes: Option<u64>, max_value_bytes: usize) -> usize {
    let share = available_bytes.map_or(AUTO_BYTES_MAX, |bytes| AUTO_BYTES_MAX.min(bytes / 4));
    // One value can be in a request, in the copy of the request for another shard, and in the
    // reply.
    (share as usize).max(4 * max_value_bytes)
}

/// Returns the machine's memory, or the limit of the process's cgroup or of a parent cgroup if that
/// is less. The result is `None` where `/proc` is not mounted.
fn available_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);
    let cgroup = system.process(pid)?.cgroup_limits();
    let machine_bytes = Some(system.total_memory()).filter(|bytes| *bytes > 0)?;
    Some(cgroup.map_or(machine_bytes, |limits| {
        limits.total_memory.min(machine_bytes)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_a_quarter_of_the_memory_up_to_2_gib_and_admits_the_largest_value() {
        for (available_mib, value_mib, expected_mib) in [
            (Some(65_536), 16, 2048),
            (Some(8192), 16, 2048),
            (Some(1024), 16, 256),
            (Some(128), 16, 64),
            (Some(4096), 512, 2048),
            (None, 16, 2048),
        ] {
            let bytes = automatic_bytes(available_mib.map(|mib| mib << 20), value_mib << 20);
            assert_eq!(bytes, expected_mib << 20, "{available_mib:?}");
        }
    }

    #[test]
    fn the_memory_of_this_machine_is_found() {
        assert!(available_bytes().is_some_and(|bytes| bytes > 16 << 20));
    }
}
