//! What the memcached port shares with the Redis port. `outside` compares it with memcached.

pub mod binary;

use std::io::{BufRead, Read};

use ostraca_test_support::{Client, Launch, Server};

#[track_caller]
pub fn exchange(client: &mut Client, request: &str, expected: &str) {
    client.write(request);
    let mut reply = vec![0; expected.len()];
    client.reader().read_exact(&mut reply).unwrap();
    assert_eq!(String::from_utf8_lossy(&reply), expected, "{request}");
}

fn start(flags: &str) -> (Server, Client) {
    let server = Launch::ostraca().workers(4).flags(flags).start_with_memcached_port();
    let client = Client::connect(server.memcached_address()).unwrap();
    (server, client)
}

#[test]
fn items_are_the_strings_of_database_0() {
    let (server, mut memcached) = start("");
    let (redis, memcached) = (&mut server.client(), &mut memcached);
    redis.ok("SET a 1");
    redis.check("RPUSH queue job", "1");
    exchange(memcached, "set b 7 100 1\r\n2\r\nincr a 4\r\n", "STORED\r\n5\r\n");
    redis.check("INCR b", "3");
    exchange(memcached, "get a queue b\r\n", "VALUE a 0 1\r\n5\r\nVALUE b 7 1\r\n3\r\nEND\r\n");
    exchange(memcached, "delete queue\r\nflush_all\r\n", "NOT_FOUND\r\nOK\r\n");
    redis.check("KEYS *", "[queue]");

    exchange(memcached, "set late 0 0 1\r\nx\r\nflush_all 1\r\n", "STORED\r\nOK\r\n");
    redis.wait_for("EXISTS late", "0");
}

#[test]
fn the_right_to_recache_is_the_lease() {
    let (server, mut memcached) = start("");
    let redis = &mut server.client();
    exchange(&mut memcached, "mg key N600\r\nmg key N600\r\n", "HD W\r\nHD Z\r\n");
    redis.check("CACHE.GET key", "[busy nil nil]");
    exchange(&mut memcached, "ms key 1\r\nx\r\nmd key I\r\n", "HD\r\nHD\r\n");
    assert!(redis.call("CACHE.GET key LEASE 600000").to_string().starts_with("[refresh x"));
    exchange(&mut memcached, "mg key v\r\n", "VA 1 Z X\r\nx\r\n");
}

#[test]
fn a_user_who_may_only_read_wins_no_right_to_recache() {
    let (server, mut writer) = start("");
    let redis = &mut server.client();
    exchange(&mut writer, "ms old 1 T600\r\nx\r\nmd old I\r\n", "HD\r\nHD\r\n");
    exchange(&mut writer, "ms due 1 T600\r\nx\r\n", "HD\r\n");
    let requests = "mg key N99999\r\nmg old\r\nmg due R9999\r\n";
    redis.ok("ACL SETUSER default -@write");
    exchange(&mut writer, requests, "EN\r\nHD X\r\nHD\r\n");
    redis.ok("ACL SETUSER default +@all");
    exchange(&mut writer, requests, "HD W\r\nHD X W\r\nHD W\r\n");
}

#[test]
fn an_item_is_stored_after_its_lease_has_run_out() {
    let (_server, mut memcached) = start("");
    memcached.write("mg key c N1\r\n");
    let mut line = String::new();
    memcached.reader().read_line(&mut line).unwrap();
    let version = line.strip_prefix("HD c").and_then(|it| it.strip_suffix(" W\r\n")).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1200));
    exchange(&mut memcached, "mg key\r\n", "EN\r\n");
    exchange(&mut memcached, &format!("ms key 1 C{version}\r\nx\r\n"), "HD\r\n");
}

#[test]
fn a_touch_that_removes_an_item_ends_its_lease() {
    let (server, mut memcached) = start("");
    let redis = &mut server.client();
    exchange(&mut memcached, "ms key 1\r\nx\r\nmd key I\r\n", "HD\r\nHD\r\n");
    let token = redis.call("CACHE.GET key").items()[2].text();
    exchange(&mut memcached, "touch key -1\r\n", "TOUCHED\r\n");
    redis.check(format!("CACHE.SET key {token} old EX 9"), "0");
}

#[test]
fn flush_all_ends_leases_and_absences_beside_keys_that_it_leaves() {
    let (server, mut memcached) = start("");
    let redis = &mut server.client();
    redis.check("RPUSH queue job", "1");
    let mut lease = |key| redis.call(format!("CACHE.GET {key} LEASE 600000")).items()[2].text();
    let (row, absent) = (lease("row"), lease("absent"));
    redis.check(format!("CACHE.ABSENT absent {absent} PX 600000"), "1");
    exchange(&mut memcached, "mg item N600\r\nflush_all\r\n", "HD W\r\nOK\r\n");
    exchange(&mut memcached, "mg item N600\r\n", "HD W\r\n");
    redis.check(format!("CACHE.SET row {row} old EX 600"), "0");
    assert_eq!(redis.call("CACHE.GET absent").items()[0].text(), "miss");
}

#[test]
fn flags_survive_a_restart() {
    for appendonly in ["yes", "no"] {
        let (mut server, mut memcached) = start(&format!("--appendonly {appendonly}"));
        exchange(&mut memcached, "set key 42 0 1\r\n1\r\nincr key 1\r\n", "STORED\r\n2\r\n");
        if appendonly == "no" {
            server.client().ok("SAVE");
        }
        server.kill();
        server.restart();
        server.client().wait_for("GET key", "2");
        let memcached = &mut Client::connect(server.memcached_address()).unwrap();
        exchange(memcached, "get key\r\n", "VALUE key 42 1\r\n2\r\nEND\r\n");
    }
}

#[test]
fn the_port_is_no_way_round_a_password_an_acl_or_a_rename() {
    let (server, mut memcached) = start("--requirepass secret --rename-command flushdb hidden");
    let (redis, memcached) = (&mut server.client(), &mut memcached);
    redis.ok("AUTH secret");
    redis.ok("ACL SETUSER web on >pass ~web:* +@all -del");
    redis.ok("SET private x");
    for request in ["get private\r\n", "mg private v\r\n", "flush_all\r\n", "stats\r\n"] {
        exchange(memcached, request, "CLIENT_ERROR unauthenticated\r\n");
    }
    exchange(memcached, "set a 0 0 8\r\nweb nope\r\n", "CLIENT_ERROR authentication failure\r\n");
    exchange(
        memcached,
        "set a 0 0 8\r\nweb pass\r\nadd web:1 0 0 1\r\nx\r\n",
        "STORED\r\nSTORED\r\n",
    );
    for request in
        ["get web:1 private\r\n", "mg cHJpdmF0ZQ== b v\r\n", "set private 0 0 1\r\ny\r\n"]
    {
        exchange(memcached, request, "SERVER_ERROR NOPERM No permissions to access a key\r\n");
    }
    exchange(
        memcached,
        "delete web:1\r\n",
        "SERVER_ERROR NOPERM User web has no permissions to run the 'del' command\r\n",
    );
    exchange(
        memcached,
        "flush_all\r\n",
        "SERVER_ERROR ERR this command is disabled by rename-command\r\n",
    );
    redis.check("MGET private web:1 a", "[x x nil]");
}

#[test]
fn bad_input_is_refused_clearly() {
    let (server, mut memcached) = start("--memcached-max-item-size 1kb");
    let oversized = format!("set key 0 0 200000\r\n{}\r\nmn\r\n", "x".repeat(200_000));
    exchange(&mut memcached, &oversized, "SERVER_ERROR object too large for cache\r\nMN\r\n");
    let mut client = Client::connect(server.memcached_address()).unwrap();
    client.write([b'x'; 3000]);
    assert_eq!(client.read_until_closed(), b"CLIENT_ERROR line is too long\r\n");
}

#[test]
fn a_key_in_base64_means_the_same_to_every_meta_command() {
    let (server, mut memcached) = start("--memcached-max-item-size 1kb");
    let redis = &mut server.client();
    redis.ok("MSET z decoded eg== literal");
    let opaque = "o".repeat(32);
    exchange(&mut memcached, &format!("mg eg== b O{opaque}\r\n"), &format!("HD O{opaque}\r\n"));
    let oversized = format!("ms eg== 2000 b\r\n{}\r\n", "x".repeat(2000));
    exchange(&mut memcached, &oversized, "SERVER_ERROR object too large for cache\r\n");
    redis.check("MGET z eg==", "[nil literal]");
    redis.ok("SET z again");
    exchange(&mut memcached, "me eg== b\r\n", "ME eg== exp=-1 ");
}

#[test]
fn maxmemory_refuses_items_or_evicts_them() {
    let (server, mut memcached) = start("");
    let redis = &mut server.client();
    let set = |number| format!("set key{number} 0 0 50000\r\n{}\r\n", "x".repeat(50_000));
    exchange(&mut memcached, &set(0), "STORED\r\n");
    redis.ok("CONFIG SET maxmemory 1");
    let refusal = "SERVER_ERROR OOM command not allowed when used memory > 'maxmemory'.\r\n";
    for request in [&set(1), "ms key 1\r\nx\r\n", "ma count N0\r\n"] {
        exchange(&mut memcached, request, refusal);
    }
    exchange(&mut memcached, "mg key0 s\r\ndelete key0\r\n", "HD s50000\r\nDELETED\r\n");

    let limit = redis.info_number("used_memory") + (4 << 20);
    redis.ok(format!("CONFIG SET maxmemory {limit} maxmemory-policy allkeys-lru"));
    (0..400).for_each(|number| exchange(&mut memcached, &set(number), "STORED\r\n"));
    assert!(redis.info_number("evicted_keys") > 300);
}

/// The lines of a reply before its `END`.
fn lines(client: &mut Client, request: &str) -> Vec<String> {
    client.write(request);
    let lines = client.reader().lines().map(Result::unwrap);
    lines.take_while(|line| line != "END").collect()
}

#[test]
fn a_set_that_is_refused_for_memory_removes_the_old_item() {
    let (mut server, mut memcached) = start("--appendonly yes");
    let redis = &mut server.client();
    redis.ok("MSET a old b old c old kept old");
    redis.ok("CONFIG SET maxmemory 1");
    let refusal = "SERVER_ERROR OOM command not allowed when used memory > 'maxmemory'.\r\n";
    for request in ["set a 0 0 1\r\nx\r\n", "ms b 2\r\nME\r\n", "add kept 0 0 1\r\nx\r\n"] {
        exchange(&mut memcached, request, refusal);
    }
    exchange(&mut memcached, "ms kept 1 ME\r\nx\r\n", refusal);
    exchange(&mut memcached, "set c 0 0 1 noreply\r\nx\r\nget a b c\r\n", "END\r\n");
    server.kill();
    server.restart();
    server.client().wait_for("MGET a b c kept", "[nil nil nil old]");
}

#[test]
fn add_fails_on_a_reserved_key_and_is_not_jittered() {
    let (server, mut memcached) = start("--ttl-jitter * 100");
    exchange(&mut memcached, "mg key N600\r\nadd key 0 0 1\r\nx\r\n", "HD W\r\nNOT_STORED\r\n");
    for number in 0..20 {
        exchange(&mut memcached, &format!("add lock{number} 0 100000 1\r\nx\r\n"), "STORED\r\n");
        assert!(server.client().call(format!("TTL lock{number}")).integer() > 99_000);
    }
}

#[test]
fn the_flag_h_tells_of_an_earlier_read_and_leaves_the_version_alone() {
    let (_server, mut memcached) = start("");
    let requests = "ms key 1\r\nx\r\nmg key h u\r\nmg key h\r\nmg key h\r\n";
    exchange(&mut memcached, requests, "HD\r\nHD h0\r\nHD h0\r\nHD h1\r\n");
    let version = lines(&mut memcached, "gets key\r\n")[0].replace("VALUE key 0 1 ", "");
    let requests = format!("mg key h c\r\nms key 1 C{version}\r\ny\r\nmg key h\r\n");
    exchange(&mut memcached, &requests, &format!("HD h1 c{version}\r\nHD\r\nHD h0\r\n"));
}

#[test]
fn a_get_takes_a_quarter_of_a_million_keys() {
    let (server, mut memcached) = start("");
    server.client().ok("SET a-rather-long-name-of-a-key:49999 x");
    let keys: String = (0..50_000).map(|n| format!(" a-rather-long-name-of-a-key:{n}")).collect();
    assert_eq!(lines(&mut memcached, &format!("get{keys}\r\n")).len(), 2);
    exchange(&mut memcached, &format!("get{}\r\n", " k".repeat(250_000)), "END\r\n");
    let too_many = format!("get{}\r\nmn\r\n", " k".repeat(250_002));
    exchange(&mut memcached, &too_many, "CLIENT_ERROR too many keys\r\nMN\r\n");
}

#[test]
fn stats_count_outcomes_and_list_items() {
    for threshold in ["0", "-1"] {
        let (server, mut memcached) = start(&format!("--offload-threshold {threshold}"));
        let (redis, memcached) = (&mut server.client(), &mut memcached);
        redis.check("RPUSH queue job", "1");
        let requests = "set a/b 0 2100000000 1\r\n1\r\nincr a/b 1\r\ndecr no 1\r\ndelete no\r\n";
        exchange(memcached, requests, "STORED\r\n2\r\nNOT_FOUND\r\nNOT_FOUND\r\n");
        let mut shows = |request: &str, figures: &[&str]| {
            let lines = lines(memcached, request);
            for figure in figures {
                assert!(lines.contains(&format!("STAT {figure}")), "{figure} in {lines:?}");
            }
        };
        shows("stats\r\n", &["curr_items 1", "total_items 1", "incr_hits 1", "incr_misses 0"]);
        shows("stats\r\n", &["decr_misses 1", "delete_misses 1", "cas_badval 0"]);
        shows("stats items\r\n", &["items:1:number 1"]);
        shows("stats slabs\r\n", &["1:used_chunks 1", "active_slabs 1"]);
        shows("stats sizes\r\n", &["sizes_status disabled"]);
        shows("stats reset\r\nstats\r\n", &["incr_hits 0", "curr_items 1"]);
        let slabs = lines(memcached, "stats slabs\r\n");
        assert!(slabs.iter().any(|line| line.starts_with("STAT 1:total_pages ")));
        assert_eq!(lines(memcached, "stats cachedump 1 0\r\n"), ["ITEM a/b [1 b; 2100000000 s]"]);
        let dump = lines(memcached, "lru_crawler metadump all\r\n");
        assert!(matches!(&dump[..], [line] if line.starts_with("key=a%2Fb exp=2100000000 la=")));
        exchange(memcached, "cache_memlimit 64\r\n", "OK\r\n");
        redis.check("CONFIG GET maxmemory", "[maxmemory 67108864]");
        redis.ok("ACL SETUSER default -config -keys");
        for request in ["cache_memlimit 9\r\n", "stats reset\r\n", "lru_crawler metadump 1\r\n"] {
            memcached.write(request);
            let line = memcached.reader().lines().next().unwrap().unwrap();
            assert!(line.starts_with("SERVER_ERROR NOPERM"), "{line}");
        }
    }
}

#[test]
fn flush_all_removes_many_strings_in_slices_and_only_in_the_ports_database() {
    let (server, mut memcached) = start("--memcached-database 3 --offload-threshold 100");
    let redis = &mut server.client();
    assert!(server.log().contains("unlike memcached this server evicts nothing"));
    redis.ok("SET apart x");
    redis.ok("SELECT 3");
    redis.check("RPUSH queue job", "1");
    redis.pipeline((0..5000).map(|number| format!("SET key{number} x")));
    exchange(&mut memcached, "get apart key1\r\n", "VALUE key1 0 1\r\nx\r\nEND\r\n");
    let rounds = redis.info_number("ostraca_rounds");
    exchange(&mut memcached, "flush_all\r\nset new 0 0 1\r\nx\r\n", "OK\r\nSTORED\r\n");
    assert!(redis.info_number("ostraca_rounds") > rounds + 20);
    redis.check("DBSIZE", "2");
    redis.check("DEL queue", "1");
    exchange(&mut memcached, "flush_all\r\nget new\r\n", "OK\r\nEND\r\n");
    server.client().check("KEYS *", "[apart]");
    let launch = Launch::ostraca().flags("--memcached-database 16");
    assert!(launch.refusal().contains("memcached-database"));
}

#[test]
fn a_delayed_flush_that_falls_due_in_a_pause_follows_it() {
    let (server, mut memcached) = start("");
    let redis = &mut server.client();
    exchange(&mut memcached, "set key 0 0 1\r\nx\r\nflush_all 1\r\n", "STORED\r\nOK\r\n");
    redis.ok("CLIENT PAUSE 1500 WRITE");
    redis.wait_for("EXISTS key", "0");
}

#[test]
fn little_is_buffered_before_a_login() {
    let (server, mut memcached) = start("--requirepass secret");
    let refusal = "SERVER_ERROR NOAUTH Authentication required.\r\n";
    exchange(&mut memcached, "set key 0 0 20000\r\n", refusal);
    let mut client = Client::connect(server.memcached_address()).unwrap();
    client.write(format!("get{}", " k".repeat(1500)));
    assert_eq!(client.read_until_closed(), b"CLIENT_ERROR line is too long\r\n");
}

/// A request that is queued behind the script is refused by its thread, and a later one by a planner.
#[test]
fn each_request_gets_one_busy_error_in_its_own_protocol() {
    let (server, _) = start("--busy-reply-threshold 300");
    let mut runner = server.client();
    let mut clients = [(); 4].map(|()| Client::connect(server.memcached_address()).unwrap());
    runner.send(["EVAL", "redis.call('dbsize') while true do end", "0"]);
    let mut is_busy = false;
    while !is_busy {
        for client in &mut clients {
            client.write("get a b c\r\ndelete a noreply\r\nmn\r\n");
        }
        for client in &mut clients {
            let lines = client.reader().lines().map(Result::unwrap);
            let lines: Vec<_> = lines.take_while(|line| line != "MN").collect();
            let [line] = &lines[..] else { panic!("{lines:?}") };
            is_busy |= line.starts_with("SERVER_ERROR BUSY ");
            assert!(is_busy || line == "END", "{line}");
        }
    }
    exchange(&mut clients[0], "get a b\r\n", "SERVER_ERROR BUSY ");
    clients[1].write(binary::packet(binary::GET, b"", "a", b""));
    let (status, text) = binary::response(&mut clients[1], binary::GET);
    assert!(status == 0x86 && text.starts_with(b"BUSY "));
    server.client().ok("SCRIPT KILL");
}
