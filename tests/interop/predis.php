<?php
// Writes through Predis's Sentinel client, as test_sentinel.py describes.

require 'Predis/autoload.php';

$client = new Predis\Client(
    array_map(fn ($address) => "tcp://$address", array_slice($argv, 1)),
    ['replication' => 'sentinel', 'service' => 'main'],
);
// Predis reads a replica's address and flags by their positions in the reply.
foreach ($client->getConnection()->getSlaves() as $replica) {
    echo "predis found the replica $replica\n";
}
for ($number = 1; ; $number++) {
    try {
        $client->sadd('predis', [$number]);
        echo "acknowledged predis $number\n";
    } catch (Predis\PredisException $error) {
        echo "failed predis $number {$error->getMessage()}\n";
    }
    usleep(20_000);
}
