//! This comparison covers bitmaps, geo, `LCS`, blocking pops and pub/sub.

pub const TEMPLATES: &str = "SET $s $text|GET $s|GET $s|DEL $s|RPUSH list x|PEXPIREAT $s 4102444800000|PEXPIRETIME $s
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

pub const POOLS: &[(&str, &str)] = &[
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

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis() -> std::io::Result<()> {
    super::compare(TEMPLATES, POOLS)
}
