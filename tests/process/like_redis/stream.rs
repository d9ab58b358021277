//! This comparison covers streams and their consumer groups. It never lowers an id with `XSETID`
//! and never trims approximately, because Ruvio differs there on purpose.

/// A delivery is either fresh or was made in 1970, so that no outcome depends on the clock.
pub const TEMPLATES: &str = "XADD $s $new f $n|XADD $s $new f $n|XADD $s $new f 1 g 2|XADD $s $new f $n|XADD $s $new f $n
    |XADD $s ,NOMKSTREAM $trim $new f v,v,v,v+odd|XTRIM $s $trim|XDEL $s $id ,$id+$id|XLEN $s|DEL $s|RPUSH list x
    |XRANGE,XREVRANGE $s $bound $bound ,COUNT+$n|COPY $s $s REPLACE|MULTI ; XADD $s $new f v ; $poll ; $poll ; EXEC
    |XSETID $s 9-9000,9-9000,x ,ENTRIESADDED+$n,ENTRIESADDED+40 ,MAXDELETEDID+$id,MAXDELETEDID+10,x ; $look ; DEL a b
    |XREAD ,COUNT+$n,COUNT+$n,NOACK,GROUP+g+c,BLOCK+-1,BLOCK+x STREAMS $s+$after,$s+$s+$after+$after,$s+$s+$after
    |XGROUP CREATE $s $g $start ,MKSTREAM,MKSTREAM ,,,,ENTRIESREAD+$n,ENTRIESREAD|XGROUP CREATE $s $g 0 MKSTREAM
    |XGROUP SETID $s $g $start,$bound ,,ENTRIESREAD+$n,MKSTREAM|XGROUP DESTROY $s g2,none
    |XGROUP CREATECONSUMER,DELCONSUMER $s $g $c|XGROUP,XINFO nothing,CREATE,GROUPS
    |XREADGROUP GROUP $g $c ,COUNT+$n ,,,NOACK STREAMS $s $own|XREADGROUP GROUP $g $c COUNT 1,2 STREAMS $s > ; $look
    |XREADGROUP GROUP $g $c ,COUNT+$n STREAMS $s $s $own $own,$own,$own,|XREADGROUP COUNT 1 NOACK STREAMS $s 0,$s+0+0
    |XACK $s $g $id ,$id+$id|XPENDING $s $g|XPENDING $s $g ,IDLE+$idle $bound $bound $n,9,9, ,$c
    |XCLAIM $s $g $c $idle $id ,$id+$id ,$claim,$claim+$claim,$claim+$claim+$claim
    |XAUTOCLAIM $s $g $c $idle $bound ,COUNT+$n ,JUSTID,JUSTID,COUNT
    |XINFO STREAM $s ,FULL,FULL+COUNT+$n,FULL+COUNT,x|XINFO GROUPS $s|XINFO CONSUMERS $s $g|$look";

pub const POOLS: &[(&str, &str)] = &[
    ("s", "a,a,a,a,a,a,a,a,a,a,b,b,b,list"),
    ("g", "g,g,g,g,g2"),
    ("c", "ann,bob,cy"),
    ("n", "0,1,1,2,2,3,5,-1,-2,x"),
    ("new", "1-*,1-*,1-*,1-*,1-*,1-*,1-*,1-*,$id"),
    (
        "id",
        "1-0,1-1,1-2,1-3,1-4,1-5,1-6,1-7,1-8,1-9,1-12,1,0,1-0,1-1,1-2,1-3,1-x",
    ),
    ("bound", "-,-,$plus,$plus,$plus,$id,$id,(1-1,(1-4,(0"),
    ("start", "0,0,$,$id"),
    ("after", "0,$,$plus,$id,$id,$id,>"),
    ("own", ">,>,>,>,>,>,0,0,$id,$id,$after"),
    (
        "trim",
        "MAXLEN+$n,MAXLEN+=+7,MINID+$id,MAXLEN+5+LIMIT+1,MAXLEN+9",
    ),
    ("idle", "0,0,0,0,-1,1000000,1000000,x"),
    (
        "claim",
        "FORCE,FORCE,JUSTID,TIME+5,TIME+-5,IDLE+5000000,IDLE+-9000000,RETRYCOUNT+$n,LASTID+$id,TIME",
    ),
    (
        "poll",
        "XREAD+BLOCK+0+STREAMS+$s+$after,XREADGROUP+GROUP+$g+$c+BLOCK+0+STREAMS+$s+$own",
    ),
    ("look", "XINFO+STREAM+a+FULL+COUNT+0"),
];

/// These fields describe Redis's internal layout, or were added after Redis 7.4.
const FOREIGN_FIELDS: &[&str] = &["radix-tree-", "idmp-", "pids-", "iids-", "nacked-count"];

fn mask(command: &str, reply: String) -> String {
    let mut lines = Vec::from_iter(reply.split("\\r\\n"));
    if command.contains("XINFO STREAM") {
        while let Some(at) = lines
            .iter()
            .position(|line| FOREIGN_FIELDS.iter().any(|field| line.starts_with(field)))
        {
            lines.drain(at - 1..at + 2);
        }
    }
    let line_at = |at: usize| lines.get(at).copied().unwrap_or_default();
    let is_integer = |at| line_at(at).starts_with(':');
    let masked = (0..lines.len()).map(|at| {
        let is_span = ["idle", "inactive"].contains(&line_at(at.wrapping_sub(1)))
            || (command.starts_with("XPENDING") && is_integer(at + 1));
        let opens_fields = ["length", "name"].contains(&line_at(at + 2));
        match line_at(at).strip_prefix(':').map(str::parse::<i64>) {
            Some(Ok(0..1_000_000)) if is_span => "lately",
            Some(Ok(1_000_000..)) => "long",
            _ if opens_fields && command.contains("XINFO STREAM") => &line_at(at)[..1],
            _ => line_at(at),
        }
    });
    Vec::from_iter(masked).join("\\r\\n")
}

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis() -> std::io::Result<()> {
    super::compare_masked(TEMPLATES, POOLS, mask)
}
