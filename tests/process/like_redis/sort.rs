//! This comparison covers `SORT`. It leaves out the orders that Redis does not define: the order of
//! an unsorted set, and of equal `BY` values under `ALPHA`. Without `STORE`, Redis compares text by
//! its locale, so the words used here sort alike in every locale.

pub const TEMPLATES: &str = "RPUSH l $n $n|SADD s $n $n|ZADD z $i $n|RPUSH words $n $text|LTRIM l,words -9 -1
    |DEL l,s,z,words,out,w$n,h$n|SET w$n $i,$n,$n,$n|SET t$n $text|HSET h$n f,g $i,$n|SET h1-> arrow
    |LRANGE out 0 -1|PEXPIREAT out 4102444800000|PEXPIRETIME out
    |$sort $key $option $option $get $get $store|$sort $key $option $by $get $option $store
    |$sort $key ALPHA $option $get $store|$sort l,z,words $nosort ,ALPHA,$by $option $option $get $store
    |SORT s $nosort $option STORE out
    |$sort $key ALPHA BY t* $option GET t* $store|$sort $key ALPHA BY h*->f $option GET h*->f $store
    |SORT $key $option BY,GET,STORE,LIMIT,LIMIT+1,LIMIT+x+1,LIMIT+1+x,what";

pub const POOLS: &[(&str, &str)] = &[
    ("sort", "SORT,SORT,SORT_RO"),
    ("key", "l,l,s,s,z,z,words,missing,w1,h1"),
    ("n", "0,1,2,3,4,5,10,20,01,1e1,inf"),
    ("i", "0,1,2,3,7,100,-1,-2"),
    ("text", "a,ab,b,ba,c,1"),
    ("option", ",,ASC,DESC,desc,LIMIT+$i+$i,LIMIT+$i+$i"),
    ("by", "BY+w*,BY+w*,BY+h*->f,BY+h*,BY+w*->f,BY+t*,BY+*"),
    ("nosort", "BY+nosort,BY+#,BY+store"),
    (
        "get",
        ",,GET+#,GET+w*,GET+t*,GET+h*->g,GET+h*->,GET+w1,GET+w**,GET+store",
    ),
    ("store", ",,STORE+out,STORE+other+STORE+out"),
];

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis() -> std::io::Result<()> {
    super::compare(TEMPLATES, POOLS)
}
