//! Scripts across shards: atomicity, how the script cache is ordered, and those that run too long.

use ostraca_test_support::{
    Client, Launch, Server, at_1_and_4_workers, keys_on_distinct_shards, wait_until,
};
use std::thread;

const ENDLESS: &str = "while true do end";
const LIBRARY: &str = "#!lua name=tools
redis.register_function('spin', function() while true do end end)
redis.register_function('bump', function(keys) return redis.call('incr', keys[1]) end)";

fn impatient(launch: Launch) -> Server {
    launch.flags("--busy-reply-threshold 20").start()
}

fn wait_for_busy(client: &mut Client) {
    wait_until("the server is busy", || client.call("PING").to_string().starts_with("-BUSY"));
}

#[test]
fn a_script_is_atomic_over_keys_that_it_does_not_declare() {
    let server = Launch::ostraca().workers(4).start();
    let [a, b, c, d] = keys_on_distinct_shards("count");
    let bump_all = "for _, key in ipairs(ARGV) do redis.call('incr', key) end";
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut client = server.client();
                for _ in 0..200 {
                    client.check(["EVAL", bump_all, "0", &a, &b, &c, &d], "nil");
                    let counts = client.call(["MGET", &a, &b, &c, &d]).texts();
                    assert!(counts.iter().all(|count| *count == counts[0]), "{counts:?}");
                }
            });
        }
    });
    server.client().check(["GET", &d], "600");
}

#[test]
fn loading_and_flushing_keep_their_places_in_a_pipeline() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    let source = "return(redis.call('incr',KEYS[1]))";
    let sha = client.call(["SCRIPT", "LOAD", source]).text();
    for key in keys_on_distinct_shards::<8>("count") {
        let (run, load) = (format!("EVALSHA {sha} 1 {key}"), format!("SCRIPT LOAD {source}"));
        let replies = client.pipeline([&run, "SCRIPT FLUSH", &run, &load, &run]);
        let replies: Vec<_> = replies.iter().map(ToString::to_string).collect();
        assert_eq!(
            replies,
            ["1", "OK", "-NOSCRIPT No matching script. Please use EVAL.", &sha, "2"]
        );
    }
}

#[test]
fn the_cache_evicts_only_unused_scripts_that_eval_brought() {
    let server = Launch::ostraca().workers(4).start();
    let mut client = server.client();
    let loaded = client.call(["SCRIPT", "LOAD", "return 'loaded'"]).text();
    let [used, unused] = ["return 'used'", "return 'unused'"].map(|source| {
        client.call(["EVAL", source, "0"]);
        client.call(["EVAL", "return redis.sha1hex(ARGV[1])", "0", source]).text()
    });
    for number in 0..520 {
        client.check(["EVALSHA", &used, "0"], "used");
        client.call(["EVAL", &format!("return {number}"), "0"]);
    }
    client.check(["SCRIPT", "EXISTS", &loaded, &used, &unused], "[1 1 0]");
    assert_eq!(client.info_number("evicted_scripts"), 23);
}

#[test]
fn a_slow_script_makes_others_busy_until_it_is_killed() {
    // The first holds one shard, and the second all of them.
    for source in [ENDLESS, "redis.call('dbsize') while true do end"] {
        at_1_and_4_workers(|launch| {
            let server = impatient(launch);
            let mut others: Vec<_> = (0..4).map(|_| server.client()).collect();
            let mut runner = server.client();
            runner.call(["SCRIPT", "LOAD", source]);
            runner.send(["EVAL", source, "1", "key"]);
            for other in &mut others {
                wait_for_busy(other);
                other.fails("GET key", "BUSY");
            }
            server.client().fails("FUNCTION KILL", "only call SCRIPT KILL");
            server.client().ok("SCRIPT KILL");
            others[0].check("INCR key", "1");
            assert!(runner.read().to_string().contains("killed by user"));
            runner.fails("SCRIPT KILL", "NOTBUSY");
        });
    }
}

#[test]
fn commands_that_wait_behind_a_slow_script_are_answered_and_never_run() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--busy-reply-threshold 300").start();
        let (mut runner, mut other) = (server.client(), server.client());
        let [a, b] = keys_on_distinct_shards("count");
        runner.send(["EVAL", ENDLESS, "0"]);
        let mut done = 0;
        // One of these transactions finds the script running, but not yet past
        // `busy-reply-threshold`.
        while !other.pipeline(["MULTI", &format!("INCR {a}"), &format!("INCR {b}"), "EXEC"])[3]
            .is_error()
        {
            done += 1;
        }
        other.ok("SCRIPT KILL");
        other.check(["INCR", &a], &(done + 1).to_string());
        other.check(["INCR", &b], &(done + 1).to_string());
    });
}

#[test]
fn a_script_that_has_written_ends_only_with_the_server() {
    at_1_and_4_workers(|launch| {
        let mut server = impatient(launch.flags("--appendonly yes"));
        let (mut runner, mut other) = (server.client(), server.client());
        runner.ok("SET key before");
        runner.send(["EVAL", "redis.call('set', 'key', 'half') while true do end", "0"]);
        wait_for_busy(&mut other);
        other.fails("SCRIPT KILL", "UNKILLABLE");
        other.fails("SHUTDOWN", "BUSY");
        other.send("SHUTDOWN NOSAVE");
        assert!(server.wait_for_exit().success());
        server.restart();
        server.client().check("GET key", "before");
    });
}

#[test]
fn a_slow_function_is_shown_and_killed() {
    at_1_and_4_workers(|launch| {
        let server = impatient(launch);
        let (mut runner, mut other) = (server.client(), server.client());
        runner.check(["FUNCTION", "LOAD", LIBRARY], "tools");
        runner.send("FCALL spin 0");
        wait_for_busy(&mut other);
        let stats = other.call("FUNCTION STATS");
        assert_eq!(stats.field("running_script").field("command").to_string(), "[FCALL spin 0]");
        other.ok("FUNCTION KILL");
        assert!(runner.read().is_error());
        runner.check("FCALL bump 1 key", "1");
    });
}

/// Starts `command`, which logs "begun" and then runs on. Returns its connection, and another.
fn begin(server: &Server, command: &[&str]) -> (Client, Client) {
    let (mut runner, other) = (server.client(), server.client());
    runner.send(command.to_vec());
    wait_until("the script runs", || server.log().contains("begun"));
    (runner, other)
}

const BEGIN: &str = "redis.log(redis.LOG_WARNING, 'begun')";

#[test]
fn script_kill_before_the_threshold_waits_for_it() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--busy-reply-threshold 500").start();
        let source = format!("{BEGIN} {ENDLESS}");
        let (mut runner, mut other) = begin(&server, &["EVAL", &source, "0"]);
        other.ok("SCRIPT KILL");
        assert!(runner.read().to_string().contains("killed by user"));
        other.check("PING", "PONG");
    });
}

#[test]
fn function_stats_and_kill_before_the_threshold_wait_for_it() {
    for asks_first in [true, false] {
        let server = Launch::ostraca().workers(4).flags("--busy-reply-threshold 500").start();
        let library =
            format!("#!lua name=l\nredis.register_function('f', function() {BEGIN} {ENDLESS} end)");
        server.client().check(["FUNCTION", "LOAD", &library], "l");
        let (mut runner, mut other) = begin(&server, &["FCALL", "f", "0"]);
        if asks_first {
            assert_eq!(
                other.call("FUNCTION STATS").field("running_script").field("name").text(),
                "f"
            );
        }
        other.ok("FUNCTION KILL");
        assert!(runner.read().to_string().contains("killed by user"));
    }
}

#[test]
fn script_kill_spares_a_script_that_ends_before_the_threshold() {
    let server = Launch::ostraca().workers(4).flags("--busy-reply-threshold 600000").start();
    let source = format!("{BEGIN} for i = 1, 2e7 do end redis.log(redis.LOG_WARNING, 'through')");
    let (mut runner, mut other) = begin(&server, &["EVAL", &source, "0"]);
    other.fails("SCRIPT KILL", "NOTBUSY");
    assert!(server.log().contains("through"));
    assert_eq!(runner.read().to_string(), "nil");
}

#[test]
fn functions_and_their_writes_survive_a_restart() {
    for (flags, last_words) in [("--appendonly yes", "ECHO OK"), ("", "SAVE")] {
        let mut server = Launch::ostraca().workers(4).flags(flags).start();
        let mut client = server.client();
        client.check(["FUNCTION", "LOAD", LIBRARY], "tools");
        let dump = client.call("FUNCTION DUMP");
        client.ok("FUNCTION FLUSH");
        client.ok([b"FUNCTION", b"RESTORE".as_slice(), dump.bytes()]);
        client.check("FCALL bump 1 key", "1");
        client.check(last_words, "OK");
        server.restart();
        server.client().check("FCALL bump 1 key", "2");
    }
}

#[test]
fn a_script_chooses_its_own_database_and_what_is_logged() {
    let mut server = Launch::ostraca().workers(4).flags("--appendonly yes").start();
    let source = "redis.call('select', 2) redis.call('set', 'kept', 1)
        redis.set_repl(redis.REPL_NONE) redis.call('set', 'scratch', 1)";
    let mut client = server.client();
    client.check(["EVAL", source, "0"], "nil");
    client.check("INCR kept", "1");
    server.restart();
    let mut client = server.client();
    client.check("GET kept", "1");
    client.ok("SELECT 2");
    client.check("KEYS *", "[kept]");
}

#[test]
fn the_garbage_of_scripts_is_collected_and_costs_no_key() {
    const GARBAGE: &str = "local t = {} for i = 1, 50000 do t[i] = 'item:' .. i end \
        cjson.encode(string.rep('x', 3000000))";
    for workers in [1, 4, 64] {
        let flags = "--maxmemory-policy allkeys-lru";
        let server = Launch::ostraca().workers(workers).flags(flags).start();
        let mut clients: Vec<_> = (0..workers.min(8)).map(|_| server.client()).collect();
        let mut client = server.client();
        client.pipeline((0..2000).map(|key| format!("SET {key} {key:0500}")));
        let body = format!("{GARBAGE} redis.call('SET', 'k', 1) return #t");
        let library = format!("#!lua name=l\nredis.register_function('f', function() {body} end)");
        client.check(["FUNCTION", "LOAD", &library], "l");
        // A worker allocates its buffers and statistics when it first needs them.
        let limit = client.info_number("used_memory") + (2 << 20) + (workers as u64) * (256 << 10);
        client.ok(format!("CONFIG SET maxmemory {limit}"));
        for other in &mut clients {
            other.check(["EVAL", &body, "0"], "50000");
            other.check("FCALL f 0", "50000");
            client.ok("SET k 2");
        }
        assert_eq!(client.info_number("evicted_keys"), 0);
        let eval = client.info_number("used_memory_vm_eval");
        assert!((20_000..400_000 * clients.len() as u64).contains(&eval), "{eval}");
        let functions = client.info_number("used_memory_vm_functions");
        assert!((20_000..400_000).contains(&functions), "{functions}");
        assert_eq!(client.info_number("used_memory_vm_total"), eval + functions);
        assert!(client.info_number("mem_not_counted_for_evict") >= eval + functions);
    }
}

#[test]
fn a_lua_state_shows_what_a_function_keeps_and_forgets_large_arguments() {
    let server = Launch::ostraca().workers(1).start();
    let mut client = server.client();
    client.check(["EVAL", "return #ARGV[1]", "0", &"x".repeat(4_000_000)], "4000000");
    assert!(client.info_number("used_memory_lua") < 400_000);
    let library = "#!lua name=l\nlocal kept\n\
        redis.register_function('keep', function() kept = string.rep('x', 4000000) return 1 end)";
    client.check(["FUNCTION", "LOAD", library], "l");
    client.check("FCALL keep 0", "1");
    assert!((4_000_000..5_000_000).contains(&client.info_number("used_memory_vm_functions")));
    assert!(client.info_number("used_memory") > 4_000_000);
    client.ok("FUNCTION FLUSH SYNC");
    assert_eq!(client.info_number("used_memory_vm_functions"), 0);
}

#[test]
fn script_flush_frees_the_lua_states_of_idle_workers() {
    let server = Launch::ostraca().workers(4).start();
    let mut clients = [(); 4].map(|()| server.client());
    for client in &mut clients {
        client.check(["EVAL", "return #string.rep('x', 1000000)", "0"], "1000000");
    }
    let [client, ..] = &mut clients;
    assert!(client.info_number("used_memory_lua") > 20_000);
    // Now and then another thread takes a worker's task, and the next flush makes up for it.
    wait_until("the states are freed", || {
        client.ok("SCRIPT FLUSH");
        client.info_number("used_memory_lua") == 0
    });
}

#[test]
fn the_settings_of_cjson_carry_over_on_every_worker_until_a_flush() {
    let server = Launch::ostraca().workers(4).start();
    let mut clients = [(); 4].map(|()| server.client());
    let encode = "return cjson.encode(1.23456)";
    let library = "#!lua name=l\nlocal is_set redis.register_function('f', function()
        if not is_set then is_set = cjson.encode_number_precision(4) end
        return cjson.encode(1.23456) end)";
    clients[0].check(["FUNCTION", "LOAD", library], "l");
    clients[0].check(["EVAL", "return cjson.encode_number_precision(3)", "0"], "3");
    for (client, key) in clients.iter_mut().zip(keys_on_distinct_shards::<4>("key")) {
        client.check("FCALL f 0", "1.235");
        client.check(["EVAL", encode, "1", &key], "1.23");
    }
    clients[0].ok("SCRIPT FLUSH");
    for client in &mut clients {
        client.check(["EVAL", encode, "0"], "1.23456");
    }
}

#[test]
fn a_seed_carries_over_to_later_scripts() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        server.client().call(["EVAL", "math.randomseed(7)", "0"]);
        server.client().check(["EVAL", "return math.random(1000000)", "0"], "266445");
    });
}
