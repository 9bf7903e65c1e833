<?php
// Requests of one PHP session: sessions.php PORT [memcached]. Other processes make theirs at the same
// time, so only the session's lock keeps a visit from being lost.

$handler = $argv[2] ?? 'redis';
ini_set('session.save_handler', $handler);
ini_set('session.use_cookies', '0');
if ($handler === 'redis') {
    ini_set('session.save_path', "tcp://127.0.0.1:$argv[1]");
    ini_set('redis.session.locking_enabled', '1');
    ini_set('redis.session.lock_retries', '-1');
    ini_set('redis.session.lock_wait_time', '500');
    $requests = 20;
} else {
    // php-memcached's defaults: the binary protocol, and a lock that it tries for only a few times.
    ini_set('session.save_path', "127.0.0.1:$argv[1]");
    $requests = 3;
}
set_error_handler(fn (int $level, string $message) => throw new ErrorException($message));

for ($request = 0; $request < $requests; $request++) {
    session_id('visitor');
    session_start();
    $visits = $_SESSION['visits'] ?? 0;
    usleep(1000);
    $_SESSION['visits'] = $visits + 1;
    session_write_close();
}
echo "ok\n";
