//! Function libraries and users are stored in the log, so their total size is limited.

use super::*;
use crate::record::DefinitionKind;

const MIB: usize = 1 << 20;

#[test]
fn the_code_of_all_libraries_can_take_512_mib() {
    if !wants_large() {
        return;
    }
    let mut config = config(Durability::Memory);
    config.script_max_memory_bytes = 1 << 30;
    let mut client = Client::with_config(config);
    let mut load = |number: usize, len: usize| {
        let code = format!(
            "#!lua name=l{number}\nredis.register_function('f{number}', function() end) --"
        );
        let padding = "x".repeat(len - code.len());
        client.ask(["FUNCTION", "LOAD", &(code + &padding)])
    };
    for number in 0..511 {
        assert_eq!(load(number, MIB), format!("\"l{number}\""));
    }
    assert!(load(511, MIB + 1).ends_with("longer than 512 MiB"));
    assert_eq!(load(511, MIB), "\"l511\"");
}

#[test]
fn the_rules_of_all_users_can_take_128_mib() {
    if !wants_large() {
        return;
    }
    let mut client = Client::new();
    let stored_bytes = |client: &Client| {
        let definitions = client.rig.shard.keyspace().definitions();
        definitions.bytes_of(DefinitionKind::User)
    };
    let set = |client: &mut Client, number: usize, len: usize| {
        let pattern = format!("~{}", "x".repeat(len));
        client.ask(["ACL", "SETUSER", &format!("u{number}"), "reset", &pattern])
    };
    for number in 0..128 {
        assert_eq!(
            set(&mut client, number, if number < 127 { MIB } else { 1 }),
            "OK"
        );
    }
    let longest = 1 + 128 * MIB - stored_bytes(&client);
    assert!(set(&mut client, 127, longest + 1).ends_with("more than 128 MiB"));
    assert_eq!(set(&mut client, 127, longest), "OK");
}
