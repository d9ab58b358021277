//! This comparison covers HyperLogLog. Redis's `PFCOUNT` writes its cache into the header, so only
//! the bytes after the header are compared.

use std::ops::Range;

use super::*;

pub const TEMPLATES: &str =
    "PFADD $h ,$e,$e+$e|PFADD $h $many|PFADD $h $many $many $many $many $many $many
    |PFADD $h $many $many $many $many $many $many|PFCOUNT $h|PFCOUNT $h $h ,$h|PFMERGE $h ,$h,$h+$h
    |DEL $h,x,x|SET text HYLL,HYLL0123456789abcdef|RPUSH list x|GETRANGE $h 0 4
    |PEXPIREAT $h 4102444800000|PEXPIRETIME $h";

pub const POOLS: &[(&str, &str)] = &[
    ("h", "a,b,c,d,a,b,c,d,text,list"),
    ("e", "1,2,3,e$digits,a-longer-element-$digits"),
    ("many", "$five+$five+$five+$five"),
    ("five", "$digits+$digits+$digits+$digits+$digits"),
];

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis() -> Result<()> {
    compare(TEMPLATES, POOLS)
}

fn add(client: &mut Client, key: &str, elements: Range<u32>) -> Result<Reply> {
    let head = ["PFADD", key].map(String::from).into_iter();
    let elements = elements.map(|element| element.to_string());
    client.call(&Vec::from_iter(head.chain(elements)))
}

fn copy(from: &mut Client, to: &mut Client) -> Result<Reply> {
    let Reply::Bulk(value) = ask(from, "GET h")? else {
        panic!("the sketch is no string");
    };
    to.call(&[b"SET", &b"moved"[..], &value])
}

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn counts_agree_and_values_move_both_ways() -> Result<()> {
    let flags = ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""];
    let redis = Server::start("redis-server", flags)?;
    let ruvio = start("")?;
    let ours = &mut ruvio.connect()?;
    let theirs = &mut redis.connect()?;
    let mut size = 0;
    while size < 1_000_000 {
        let elements = size..size + size / 4 + 1;
        size = elements.end;
        for client in [&mut *ours, &mut *theirs] {
            // `moved` was copied from the other server, and is one step behind.
            add(client, "moved", elements.clone())?;
            add(client, "h", elements.clone())?;
        }
        let count = ask(theirs, "PFCOUNT h")?;
        for command in ["PFCOUNT h", "PFCOUNT moved", "PFCOUNT h moved"] {
            assert_eq!(ask(ours, command)?, count, "{command} at {size}");
            assert_eq!(ask(theirs, command)?, count, "{command} at {size}");
        }
        let body = "GETRANGE h 16 -1";
        assert_eq!(ask(ours, body)?, ask(theirs, body)?, "at {size}");
        assert_eq!(copy(ours, theirs)?, copy(theirs, ours)?);
    }
    Ok(())
}
