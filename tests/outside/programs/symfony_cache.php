<?php
// Symfony Cache with its defaults. It hides failures as misses, so the loads are counted.

require 'Symfony/Component/Cache/autoload.php';

use Symfony\Component\Cache\Adapter\MemcachedAdapter;

$cache = new MemcachedAdapter(MemcachedAdapter::createConnection("memcached://127.0.0.1:$argv[1]"));
$loads = 0;
$load = function () use (&$loads) {
    return ['load' => ++$loads];
};
$seen = [$cache->get('row', $load), $cache->get('row', $load)];
$cache->delete('row');
$seen[] = $cache->get('row', $load);
$cache->clear();
$seen[] = $cache->get('row', $load);
echo array_column($seen, 'load') === [1, 1, 2, 3] ? "ok\n" : json_encode($seen);
