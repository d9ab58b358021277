//! Eviction must spare the keys that leases and the other building blocks depend on.

use crate::config::Durability;
use crate::tests::rig::{Rig, config};

#[test]
fn no_policy_evicts_a_key_that_excludes_a_second_caller() {
    for policy in ["allkeys-lru", "allkeys-lfu", "volatile-lru", "volatile-ttl"] {
        let mut rig = Rig::new(config(Durability::Everysec));
        let token = rig.ask("LEASE lease 9000");
        // Each of these commands is refused once it has been called twice.
        let refusals = [
            "LEASE lease 9000",
            "SEMAPHORE one 1 9000",
            "SEMAPHORE two 2 9000",
            "ONCE once 9000",
            "LIMIT fixed 1 9000",
            "LIMIT bucket 1 9000 TOKENS",
            "IDEM pending BEGIN print owner 9000",
            "IDEM done BEGIN print owner 9000",
        ];
        for command in refusals.iter().chain(&refusals) {
            rig.ask(command);
        }
        assert_eq!(rig.ask("IDEM done COMPLETE print owner result"), "1");
        let replies = refusals.map(|command| rig.ask(command));
        for number in 0..100 {
            assert_eq!(rig.ask(&format!("SET plain{number} 1 EX 1000")), "OK");
        }

        let setting = format!("CONFIG SET maxmemory 1 maxmemory-policy {policy}");
        assert_eq!(rig.ask(&setting), "OK");
        assert!(rig.ask("SET more 1").starts_with("-OOM"), "{policy}");
        assert_eq!(rig.ask("DBSIZE"), refusals.len().to_string(), "{policy}");
        assert!(!rig.shard.evict_excess());
        assert_eq!(rig.ask(&format!("RENEW lease {token} 9000")), "1");

        assert_eq!(rig.ask("CONFIG SET maxmemory 0"), "OK");
        assert_eq!(refusals.map(|command| rig.ask(command)), replies);
        rig.check_replay();
    }
}
