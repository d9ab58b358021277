//! This comparison covers keys, strings, lists, hashes, sets and sorted sets. Set members are
//! digits, which Redis also keeps in order, and every random pick has only one element to choose
//! from.

pub const TEMPLATES: &str = "DEL,UNLINK,EXISTS,TOUCH $k $k|TYPE,PERSIST,EXPIRETIME,PEXPIRETIME,KEYS $k|DBSIZE
    |RENAME,RENAMENX,COPY $s $s|RENAME,COPY $l $l|COPY $k $k DB 1 ,REPLACE|MOVE $k 1|SCAN 0 MATCH $k COUNT 1000
    |EXPIREAT $k 4102444800,4102444801 ,NX,XX,GT,LT|PEXPIREAT $k 4102444800001,1|SET timed 1 ; EXPIRE,PEXPIRE timed 1000000 ; DEL timed
    |TTL,PTTL none|SELECT 2 ; SET only 1 ; RANDOMKEY ; FLUSHDB ; RANDOMKEY ; SWAPDB 2 3 ; SELECT 0|OBJECT REFCOUNT none
    |OBJECT ENCODING,IDLETIME,FREQ none|MEMORY USAGE none|DUMP none|RESTORE $k 0,-1,x payload ,REPLACE,FREQ+300
    |SET $s $v ,,NX,XX,GET,KEEPTTL,PXAT+4102444800000|GET,GETDEL,STRLEN,INCR,DECR $s|GETSET,SETNX,APPEND $s $v
    |GETEX $s ,PERSIST,EXAT+4102444802|SETEX,PSETEX timed 1000000 $v ; DEL timed|MGET $s $s|MSET,MSETNX s1 $v s2 $v
    |INCRBY,DECRBY,INCRBYFLOAT $s 1,2,7|GETRANGE,SUBSTR $s $i $i|SETRANGE $s 0,3 $v
    |LPUSH,RPUSH,LPUSHX,RPUSHX $l $v $v|LPUSH,RPUSH $l $v|LPOP,RPOP $l ,0,2|LLEN $l|LINDEX $l $i|LRANGE,LTRIM $l $i $i
    |LSET,LREM $l $i $v|LINSERT $l BEFORE,AFTER $v $v|LPOS $l $v ,COUNT+0,RANK+-1|RPOPLPUSH $l $l
    |LMOVE $l $l LEFT,RIGHT LEFT,RIGHT|LMPOP 2 $l $l LEFT,RIGHT ,COUNT+2
    |HSET,HMSET $h f1 $v|HSET,HSETNX $h $f $v|HGET,HEXISTS,HSTRLEN,HDEL $h $f|HMGET $h $f $f|HLEN $h
    |HSET plain $f $v ; HGETALL,HKEYS,HVALS plain ; HSCAN plain 0 ,NOVALUES|HINCRBY,HINCRBYFLOAT $h $f 1,2
    |HSET single f v ; HRANDFIELD single ,1,-2,2+WITHVALUES|HPEXPIREAT,HEXPIREAT $h 41024448000,1 ,NX,GT FIELDS 1 $f
    |HSET timed f v ; HEXPIRE,HPEXPIRE timed 1000000 FIELDS 2 f g ; DEL timed|HTTL,HPTTL plain FIELDS 1 $f
    |HPERSIST,HEXPIRETIME,HPEXPIRETIME $h FIELDS 2 $f $f
    |SADD,SADD,SREM,SMISMEMBER $e $d $d|SISMEMBER $e $d|SCARD,SMEMBERS $e|SMOVE $e $e $d|SINTER,SUNION,SDIFF $e $e
    |SINTERSTORE,SUNIONSTORE,SDIFFSTORE e3 $e $e|SINTERCARD 2 $e $e|SADD one 1 ; SSCAN one 0 ; SRANDMEMBER,SPOP one ,1,0,2
    |ZADD $z ,,NX,XX,GT,CH,INCR $score $v|ZADD $z $score $v $score $v|ZINCRBY $z 1,0.5 $v|ZSCORE,ZREM $z $v|ZMSCORE $z $v $v
    |ZRANK,ZREVRANK $z $v ,WITHSCORE|ZCARD $z|ZCOUNT,ZREMRANGEBYSCORE $z $score $score|ZREMRANGEBYRANK $z $i $i
    |ZRANGE,ZREVRANGE $z $i $i ,WITHSCORES|ZRANGEBYSCORE,ZREVRANGEBYSCORE $z $score $score ,WITHSCORES|ZRANGESTORE z3 $z $i $i
    |ZADD lex 0 $v 0 $v ; ZRANGEBYLEX,ZREVRANGEBYLEX,ZLEXCOUNT,ZREMRANGEBYLEX lex -,[a,(b [b,-,(a
    |ZPOPMIN,ZPOPMAX $z ,1,2|ZMPOP 2 $z $z MIN,MAX ,COUNT+2|ZUNION,ZINTER,ZDIFF 2 $z $z ,WITHSCORES|ZINTERCARD 2 $z $z
    |ZUNIONSTORE,ZINTERSTORE,ZDIFFSTORE z3 2 $z $z|ZADD lone 1.5 a ; ZSCAN lone 0 ; ZRANDMEMBER lone ,1,-2+WITHSCORES
    |WATCH $k ; ECHO,UNWATCH ; MULTI ; GET $s ; EXEC,DISCARD";

pub const POOLS: &[(&str, &str)] = &[
    ("k", "$s,$l,$h,$e,$z"),
    ("s", "s1,s2,s1,s2,s1,s2,l1"),
    ("l", "l1,l2,l1,l2,l1,l2,s1"),
    ("h", "h1,h2,h1,h2,h1,h2,s1"),
    ("e", "e1,e2,e3,e1,e2,e3,s1"),
    ("z", "z1,z2,z3,z1,z2,z3,s1"),
    ("v", "a,b,c,1,20"),
    ("f", "f1,f2,f3"),
    ("d", "1,2,3,4"),
    ("i", "0,1,2,-1,-2,9"),
    ("score", "0,1,2.5,-3,inf,-inf"),
];

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis() -> std::io::Result<()> {
    super::compare(TEMPLATES, POOLS)
}
