<?php
// Runs a web shop's sessions, cache and order queue. The argument is the server's port.

declare(strict_types=1);

// phpredis reports some failures only as warnings.
set_error_handler(fn ($level, $message) => throw new ErrorException($message));

function same(mixed $actual, mixed $expected): void
{
    if ($actual !== $expected) {
        throw new Exception(var_export($actual, true) . ' is not ' . var_export($expected, true));
    }
}

$port = (int) $argv[1];
[$redis, $rival] = [new Redis(), new Redis()];
$redis->connect('127.0.0.1', $port);
$rival->connect('127.0.0.1', $port);

// Sessions take a lock, which a script releases.
ini_set('session.save_handler', 'redis');
ini_set('session.save_path', "tcp://127.0.0.1:$port");
ini_set('redis.session.locking_enabled', '1');
session_id('visitor');
session_start();
same($redis->exists('PHPREDIS_SESSION:visitor_LOCK'), 1);
$_SESSION['cart'] = ['tea' => 2];
session_write_close();
same($redis->keys('PHPREDIS_SESSION:*'), ['PHPREDIS_SESSION:visitor']);
same($redis->ttl('PHPREDIS_SESSION:visitor') > 0, true);
$_SESSION = [];
session_start();
same($_SESSION, ['cart' => ['tea' => 2]]);
session_destroy();
same($redis->dbSize(), 0);

// A pipeline fills a cache, and a scan finds its keys.
$pipeline = $redis->pipeline();
foreach (range(1, 200) as $n) {
    $pipeline->setex("page:$n", 1000, "\0body $n");
}
same($pipeline->exec(), array_fill(0, 200, true));
same($redis->mget(['page:7', 'missing']), ["\0body 7", false]);
[$found, $cursor] = [[], null];
while (($keys = $redis->scan($cursor, 'page:*')) !== false) {
    $found += array_flip($keys);
}
same(count($found), 200);

// A watched transaction fails because of another write, and then succeeds.
$sell = fn () => $redis->multi()->hIncrBy('stock', 'tea', -1)->zIncrBy('sales', 2.5, 'tea')->exec();
$redis->watch('stock');
$rival->hSet('stock', 'tea', '5');
same($sell(), false);
same($sell(), [4, 2.5]);
same($redis->zRange('sales', 0, -1, true), ['tea' => 2.5]);

// An order passes through a consumer group.
same($redis->xGroup('CREATE', 'orders', 'billing', '$', true), true);
$id = $rival->xAdd('orders', '*', ['item' => 'tea']);
same($redis->xReadGroup('billing', 'one', ['orders' => '>']), ['orders' => [$id => ['item' => 'tea']]]);
same($redis->xPending('orders', 'billing'), [1, $id, $id, [['one', '1']]]);
same($redis->xAck('orders', 'billing', [$id]), 1);
same($redis->xInfo('GROUPS', 'orders')[0]['pending'], 0);
