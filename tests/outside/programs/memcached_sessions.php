<?php
// Three requests of one PHP session, with php-memcached's defaults: the binary protocol, and a lock
// that keeps another process's visits from being lost.

ini_set('session.save_handler', 'memcached');
ini_set('session.save_path', "127.0.0.1:$argv[1]");
ini_set('session.use_cookies', '0');
set_error_handler(fn (int $level, string $message) => throw new ErrorException($message));

for ($request = 0; $request < 3; $request++) {
    session_id('visitor');
    session_start();
    $visits = $_SESSION['visits'] ?? 0;
    usleep(1000);
    $_SESSION['visits'] = $visits + 1;
    session_write_close();
}
echo "ok\n";
