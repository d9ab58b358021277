//! The same random commands to Ruvio and to Redis. The replies must be the same bytes.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use super::*;
use crate::support::server::FREE_PORT;

/// `a,b` is a choice, in which `+` is a space. `$name` is a choice from `POOLS`. `;` ends a command.
const TEMPLATES: &str = "SET $s $text|GET $s|GET $s|DEL $s|RPUSH list x|PEXPIREAT $s 4102444800000|PEXPIRETIME $s
    |SETBIT $s $offset 0,1,1,2|GETBIT $s $offset|BITCOUNT $s|BITCOUNT $s $index $index ,BIT,byte,x|BITCOUNT $s 1
    |BITPOS $s 0,1,0,1,2 ,$index|BITPOS $s 0,1 $index $index ,BIT,BYTE
    |BITOP AND,OR,XOR,NOT,x $s $s ,$s,$s+$s|BITFIELD $s $step $step $step|BITFIELD_RO $s ,$step GET $type $offset
    |BITFIELD $s ,GET,GET+i8,SET+i8+0,OVERFLOW
    |RPUSH $q $m $m|RPUSH $q $m $m|ZADD $z $index $m $index $m|MULTI ; $blocking ; EXEC|MULTI ; $blocking ; EXEC
    |$listen $m ,$m ; PING ,$m ; $listen,GET $m ; PUBSUB NUMSUB,SHARDNUMSUB $m $m ; PUBSUB NUMPAT ; $leave $m ; $leave $m ; UNSUBSCRIBE $all ; PUNSUBSCRIBE $all ; SUNSUBSCRIBE $all ; $leave
    |LCS $s $s ,LEN,IDX,IDX,x ,,WITHMATCHLEN,LEN ,MINMATCHLEN+$index
    |GEOADD $g ,,,NX,XX,CH,NX+XX $point $m ,$point+$m,1|GEOADD $g $point $m $point $m|GEOPOS $g $m $m|GEOHASH $g $m $m
    |GEODIST $g $m $m ,$unit|ZSCORE $g $m|DEL out|ZRANGE out 0 -1
    |GEOSEARCH $g $centre $shape ASC,DESC,COUNT+3 ,$with,$with+$with,COUNT+0,COUNT+2
    |GEOSEARCH $g $centre,$shape $centre,$shape ASC ASC ASC ,ANY
    |GEOSEARCHSTORE out $g $centre $shape ,STOREDIST,WITHDIST ,COUNT+2
    |GEORADIUS,GEORADIUS_RO $g $point $radius $unit ASC ,$with,STORE+out,STOREDIST+out,STORE+out+WITHHASH
    |GEORADIUSBYMEMBER,GEORADIUSBYMEMBER_RO $g $m $radius $unit DESC ,$with,STORE+out";

const POOLS: &[(&str, &str)] = &[
    ("s", "a,b,c,a,b,c,a,b,c,list"),
    (
        "text",
        "ohmytext,mynewtext,abcabcabc,cab,\u{7f}\u{7f},ÿÿ,0000000000111111111122",
    ),
    ("offset", "0,1,7,8,13,31,64,100,#0,#1,#3,-1,x,4294967296"),
    ("index", "0,1,2,-1,-2,5,9,17,-9,-20,100,-100,-200"),
    ("type", "i1,u1,i5,u4,i8,u8,u13,i32,u63,i64,i8,u8,u64"),
    (
        "number",
        "0,1,-1,7,100,-100,255,70000,4611686018427387904,-4611686018427387904",
    ),
    (
        "step",
        "GET+$type+$offset,SET+$type+$offset+$number,INCRBY+$type+$offset+$number,OVERFLOW+SAT,OVERFLOW+FAIL,OVERFLOW+WRAP",
    ),
    ("g", "g,g,g,g,g,g,h,h,nothing,list"),
    ("m", "m1,m2,m3,m4,m5,m6,m7,m8,m9"),
    (
        "point",
        "$degrees+$degrees,$degrees+$degrees,$degrees+$degrees,179.$digits+$degrees,-179.$digits+$degrees,13+86",
    ),
    (
        "degrees",
        "13.$digits,13.$digits,14.$digits,-0.$digits,38.$digits,-71.$digits",
    ),
    ("radius", "0,1,50,300,3000,300,3000,-1,x"),
    ("unit", "m,km,KM,km,mi,ft,yd"),
    ("centre", "FROMMEMBER+$m,FROMLONLAT+$point"),
    (
        "shape",
        "BYRADIUS+$radius+$unit,BYBOX+$radius+$radius+$unit",
    ),
    ("q", "q1,q2,q1,q2,z1"),
    ("z", "z1,z2,z1,z2,q1"),
    ("seconds", "0,0,0,0.5,-1,x,1e100"),
    (
        "blocking",
        "BLPOP+$q+$q+$seconds,BRPOP+$q+$seconds,BLMOVE+$q+$q+LEFT+RIGHT+$seconds,BRPOPLPUSH+$q+$q+$seconds,\
         BLMPOP+$seconds+2+$q+$q+LEFT+COUNT+$index,BZPOPMIN+$z+$z+$seconds,BZPOPMAX+$z+$seconds,\
         BZMPOP+$seconds+2+$z+$z+MAX+COUNT+$index",
    ),
    ("all", "m1+m2+m3+m4+m5+m6+m7+m8+m9"),
    ("listen", "SUBSCRIBE,PSUBSCRIBE,SSUBSCRIBE"),
    ("leave", "UNSUBSCRIBE,PUNSUBSCRIBE,SUNSUBSCRIBE"),
    ("with", "WITHDIST,WITHHASH,WITHCOORD"),
];

fn fill_in(template: &str, rng: &mut fastrand::Rng) -> String {
    let word = |choices: &str| {
        let choice = rng.choice(Vec::from_iter(choices.split(','))).unwrap();
        let part = |part: &str| match part.split_once('$') {
            Some((front, "digits")) => format!("{front}{}", rng.u32(..)),
            Some((_, name)) => fill_in(POOLS.iter().find(|pool| pool.0 == name).unwrap().1, rng),
            None => part.into(),
        };
        Vec::from_iter(choice.split('+').map(part)).join(" ")
    };
    Vec::from_iter(template.split_whitespace().map(word)).join(" ")
}

fn raw_reply(connection: &mut BufReader<TcpStream>, command: &str) -> Result<String> {
    let command = command.replace(';', "\r\n");
    const END: &[u8] = b"$7\r\nthe-end\r\n";
    (connection.get_mut()).write_all(format!("{command}\r\nECHO the-end\r\n").as_bytes())?;
    let mut bytes = Vec::new();
    while !bytes.ends_with(END) {
        assert!(connection.read_until(b'\n', &mut bytes)? > 0, "{command}");
    }
    Ok(bytes[..bytes.len() - END.len()].escape_ascii().to_string())
}

/// Redis now and then prints a digit more than it takes to read back the same.
fn with_shortest_floats(reply: &str) -> Vec<String> {
    let line = |line: &str| match line.trim_start_matches(',').parse::<f64>() {
        Ok(number) if line.len() > 15 => format!("{}{number}", &line[..1]),
        _ if line.starts_with('$') && line != "$-1" => "$".into(),
        _ => line.into(),
    };
    reply.split("\\r\\n").map(line).collect()
}

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis_under_both_protocols() -> Result<()> {
    let redis = Server::start(
        "redis-server",
        ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""],
    )?;
    let ruvio = start("")?;
    let connect = |server: &Server| TcpStream::connect(server.address()).map(BufReader::new);
    let (mut ours, mut theirs) = (connect(&ruvio)?, connect(&redis)?);
    let (templates, mut rng) = (
        Vec::from_iter(TEMPLATES.split('|')),
        fastrand::Rng::with_seed(1),
    );
    let mut differences = Vec::new();
    for protocol in ["HELLO 2", "HELLO 3"] {
        raw_reply(&mut ours, protocol)?;
        raw_reply(&mut theirs, protocol)?;
        for _ in 0..20_000 {
            let command = fill_in(rng.choice(&templates).unwrap(), &mut rng);
            let (got, expected) = (
                raw_reply(&mut ours, &command)?,
                raw_reply(&mut theirs, &command)?,
            );
            if got != expected && with_shortest_floats(&got) != with_shortest_floats(&expected) {
                differences.push(format!("{command}\n     got {got}\nexpected {expected}"));
                raw_reply(&mut ours, "FLUSHALL")?;
                raw_reply(&mut theirs, "FLUSHALL")?;
            }
        }
    }
    let (count, first) = (differences.len(), &differences[..differences.len().min(20)]);
    assert!(count == 0, "{count} differences:\n{}", first.join("\n"));
    Ok(())
}
