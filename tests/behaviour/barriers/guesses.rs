//! Scripts that run on the shards of their keys without a proof, and start over if they miss.

use super::{at_4_and_64_workers, barriers};
use ostraca_test_support::{Client, Dataset, Launch, Reply, keys_on_distinct_shards};

const RESTARTS: &str = "ostraca_script_restarts";

/// Pushes to its key, and then to the one that it is told of.
const PUSH_TWICE: &str =
    "redis.call('rpush', KEYS[1], 'x') return redis.call('rpush', ARGV[1], 'x')";

fn load(client: &mut Client, script: &str) -> String {
    client.call(["SCRIPT", "LOAD", script]).text()
}

#[test]
fn a_script_that_builds_keys_under_its_tag_holds_one_shard() {
    at_4_and_64_workers(|_, client, _| {
        // A run that the machine delays would count as slow, and the next would try the pool.
        client.ok("CONFIG SET offload-threshold -1");
        let sha = load(client, PUSH_TWICE);
        let count = barriers(client, |client| {
            for tag in 0..10 {
                let request = format!("EVALSHA {sha} 1 {{{tag}}}a {{{tag}}}b");
                let replies = client.pipeline([&*request, &format!("LLEN {{{tag}}}b"), &request]);
                assert_eq!(Vec::from_iter(replies.iter().map(Reply::integer)), [1, 1, 2]);
            }
        });
        assert_eq!((count, client.info_number(RESTARTS)), (0, 0));
    });
}

#[test]
fn a_script_that_misses_runs_once_before_the_commands_behind_it_and_is_remembered() {
    at_4_and_64_workers(|server, client, _| {
        let [a, b] = keys_on_distinct_shards("key");
        let mut listener = server.client();
        client.ok("CONFIG SET notify-keyspace-events Kl offload-threshold -1");
        listener.call("PSUBSCRIBE *");
        let sha = load(client, PUSH_TWICE);
        let request = format!("EVALSHA {sha} 1 {a} {b}");
        let (before, after) = (format!("RPUSH {a} before"), format!("LPUSH {a} after"));
        let replies = client.pipeline([&*before, &request, &after, &request]);
        assert_eq!(Vec::from_iter(replies.iter().map(Reply::integer)), [1, 1, 3, 2]);
        assert_eq!(client.call(format!("LRANGE {a} 0 -1")).texts(), ["after", "before", "x", "x"]);
        for key in [&a, &a, &b, &a, &a, &b] {
            assert_eq!(listener.read().texts()[2], format!("__keyspace@0__:{key}"));
        }
        listener.check("PING", "[pong ]");
        assert!(client.info_field("cmdstat_evalsha").starts_with("calls=2,"));
        assert!(client.info_field("cmdstat_rpush").starts_with("calls=5,"));
        assert!(client.info_field("cmdstat_lpush").starts_with("calls=1,"));
        assert_eq!(client.info_number("total_error_replies"), 0);

        for _ in 0..40 {
            client.call(&*request);
        }
        assert_eq!(client.info_number(RESTARTS), 1);
        let stays = format!("EVALSHA {sha} 1 {a} {a}");
        let mut run = |times| barriers(client, |client| _ = client.pipeline(vec![&*stays; times]));
        assert!(run(16) > 0);
        assert_eq!(run(16), 0);
    });
}

#[test]
fn a_write_that_was_undone_breaks_no_watch() {
    breaks_no_watch("set");
    breaks_no_watch("rpush");
}

fn breaks_no_watch(write: &str) {
    at_4_and_64_workers(|server, client, _| {
        let [a, b] = keys_on_distinct_shards("key");
        let mut watcher = server.client();
        watcher.ok(["WATCH", &a]);
        // Only a run that starts within 20 ms writes, and each run takes longer than that.
        let script = "local function is_early() \
                local now = redis.call('time') return now[1] * 1e6 + now[2] < tonumber(ARGV[2]) end \
            if is_early() then redis.call(ARGV[3], KEYS[1], 1) end \
            local start = os.clock() while os.clock() < start + 0.03 do end \
            return redis.call('exists', ARGV[1])";
        let (sha, now) = (load(client, script), client.call("TIME").texts());
        let soon =
            now[0].parse::<u64>().unwrap() * 1_000_000 + now[1].parse::<u64>().unwrap() + 20_000;
        client.check(["EVALSHA", &sha, "1", &a, &b, &soon.to_string(), write], "0");
        assert_eq!(client.info_number(RESTARTS), 1);
        let replies = watcher.pipeline(["MULTI", &format!("EXISTS {a}"), "EXEC"]);
        assert_eq!(replies[2].items()[0].integer(), 0);
    });
}

#[test]
fn a_script_serves_a_waiter_on_several_shards_at_once_through_a_key_that_it_builds() {
    at_4_and_64_workers(|server, client, _| {
        let [a, b] = keys_on_distinct_shards("queue");
        let (mut waiter, own) = (server.client(), format!("{{{a}}}own"));
        waiter.send(["BRPOP", &b, &a, "0"]);
        client.wait_for_info("blocked_clients", "1");
        let sha = load(client, PUSH_TWICE);
        let replies = client.pipeline([format!("EVALSHA {sha} 1 {own} {a}"), format!("LLEN {a}")]);
        assert_eq!((replies[0].integer(), replies[1].integer()), (1, 0));
        assert_eq!(waiter.read().texts(), [&a, "x"]);
        client.check(["LLEN", &own], "1");
    });
}

#[test]
fn functions_that_keep_nothing_between_calls_hold_only_their_shard() {
    at_4_and_64_workers(|_, client, _| {
        let [a, b] = keys_on_distinct_shards("key");
        let libraries = [
            "name=plain\nlocal step = 2 redis.register_function('add', function(keys, args) \
                redis.call('incrby', keys[1], step) return redis.call('incr', args[1]) end)",
            "name=counting\nlocal calls = 0 redis.register_function('count', function(keys, args) \
                calls = calls + 1 redis.call('get', args[1]) return calls end)",
        ];
        for library in libraries {
            client.call(["FUNCTION", "LOAD", &format!("#!lua {library}")]);
        }
        assert_eq!(barriers(client, |client| client.check(["FCALL", "ADD", "1", &a, &a], "3")), 0);
        client.check(["FCALL", "add", "1", &a, &b], "1");
        client.check(["GET", &a], "5");
        for (count, key) in (1..).zip([&a, &b, &a, &b]) {
            assert_eq!(client.call(["FCALL", "count", "1", key, &a]).integer(), count);
        }
        assert_eq!(client.info_number(RESTARTS), 1);
        client.ok("FUNCTION DELETE plain");
        client.fails(["FCALL", "add", "1", &a, &a], "Function not found");
    });
}

/// `$` and a letter is a key of a list, set, sorted set, hash, stream or string, or with `k` of any.
const WRITES: &str = "RPUSH $l # #; LPUSH $l #; LPOP $l; RPOP $l 3; LPOP $l 500; LSET $l 1 #; \
    LREM $l 2 #; LREM $l -2 #; LREM $l 0 #; LTRIM $l 1 -3; LINSERT $l BEFORE # #; RPOPLPUSH $l $l; \
    SADD $e # #; SREM $e # #; SMOVE $e $e #; SPOP $e 500; SUNIONSTORE $e $e $e; ZADD $z # # # #; \
    ZINCRBY $z # #; ZREM $z # #; ZPOPMAX $z 2; ZPOPMIN $z 500; ZREMRANGEBYRANK $z 1 3; \
    HSET $h # # # #; HDEL $h # #; HINCRBY $h # 1; HPEXPIREAT $h 4000000000000 FIELDS 1 #; \
    HDEL $h 0 1 2 3 4 5 6 7 8 9; XADD $x 1-* # #; XADD $x MAXLEN ~ 4 1-* # #; XTRIM $x MAXLEN 3; \
    XTRIM $x MINID 1-#; XDEL $x 1-#; SET $s #; APPEND $s #; SETRANGE $s # #; SETBIT $s 20000 1; \
    DEL $k; RENAME $k $k; COPY $k $k REPLACE; PEXPIREAT $k 400000000000#; PERSIST $k; MOVE $k 1";

fn write(form: &str, random: &mut fastrand::Rng) -> String {
    let word = |word: &str| match word.as_bytes() {
        [b'$', letter] => {
            let letter = if *letter == b'k' { b"lezhxs"[random.usize(..6)] } else { *letter };
            format!("{{a}}{}{}", char::from(letter), random.u8(..2))
        }
        _ => word.replace('#', &random.u8(..10).to_string()),
    };
    form.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn any_writes_are_undone_exactly() {
    let flags = "--hash-max-listpack-entries 4 --set-max-listpack-entries 4 --set-max-intset-entries 4 \
        --zset-max-listpack-entries 4 --list-max-listpack-size 2 --stream-node-max-entries 3 \
        --offload-threshold -1 --appendonly yes";
    let mut servers = [1, 4].map(|workers| Launch::ostraca().workers(workers).flags(flags).start());
    let mut clients = servers.each_ref().map(|server| server.client());
    let forms: Vec<_> = WRITES.split("; ").collect();
    let fill = "RPUSH $l # # # # # # # #; SADD $e # # # # # # # #; ZADD $z 1 # 2 # 3 # 4 # 5 # 6 #; \
        HSET $h # 1 # 2 # 3 # 4 # 5 # 6; XADD $x 1-* # #; XADD $x 1-* # #; SETRANGE $s 2000 #";
    let mut names = (0..).map(|it| format!("far{it}"));
    let far = names.find(|it| super::shard_of(it, 4) != super::shard_of("a", 4)).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    for run in 0..150 {
        let filling: Vec<_> = fill.split("; ").map(|form| write(form, &mut random)).collect();
        let script = format!(
            "local replies = {{{run}}} for _, line in ipairs(ARGV) do local words = {{}} \
                for word in line:gmatch('%S+') do words[#words + 1] = word end \
                local reply = redis.pcall(unpack(words)) \
                replies[#replies + 1] = words[1] == 'SPOP' and #reply or reply \
            end return replies"
        );
        let mut lines: Vec<_> =
            (0..8).map(|_| write(forms[random.usize(..forms.len())], &mut random)).collect();
        lines.push(format!("GET {far}"));
        let [alone, restarted] = clients.each_mut().map(|client| {
            client.pipeline(filling.iter().map(String::as_str));
            let head = ["EVALSHA".into(), load(client, &script), "1".into(), "{a}".into()];
            let reply = client.call([&head[..], &lines].concat());
            (reply, Dataset::read(client), client.info_field("rdb_changes_since_last_save"))
        });
        assert_eq!((alone.0, alone.2), (restarted.0, restarted.2), "{lines:?}");
        assert_eq!(alone.1.differences(&restarted.1), [""; 0], "{lines:?}");
    }
    assert_eq!(clients.each_mut().map(|client| client.info_number(RESTARTS)), [0, 150]);
    servers[1].restart();
    let loaded = Dataset::read(&mut servers[1].client());
    assert_eq!(Dataset::read(&mut clients[0]).differences(&loaded), [""; 0]);
}

#[test]
fn undoing_a_change_to_a_huge_string_does_not_copy_it() {
    let server = Launch::ostraca().workers(4).start();
    let (client, [a, b]) = (&mut server.client(), keys_on_distinct_shards("key"));
    client.call(["SETRANGE", &a, "60000000", "x"]);
    let script =
        "local old = redis.call('setbit', KEYS[1], 5, 1) redis.call('get', ARGV[1]) return old";
    let (sha, peak) = (load(client, script), server.memory("VmHWM"));
    client.check(["EVALSHA", &sha, "1", &a, &b], "0");
    assert_eq!(client.info_number(RESTARTS), 1);
    assert!(server.memory("VmHWM") < peak + peak / 4);
}
