//! Messages, keyspace events and invalidations, and their order among a connection's replies.

use ostraca_test_support::{
    Client, Launch, Server, at_1_and_4_workers, encode, keys_on_distinct_shards,
};
use std::thread;

fn start() -> Server {
    Launch::ostraca().workers(4).start()
}

/// Sends the requests in one write, and checks all that arrives before the reply to a PING.
#[track_caller]
fn check_traffic(client: &mut Client, requests: &[&str], expected: &[&str]) {
    client.write(requests.iter().flat_map(encode).collect::<Vec<_>>());
    expected.iter().for_each(|next| client.check_next(next));
    assert!(client.call("PING").to_string().to_uppercase().contains("PONG"));
}

fn tracker(server: &Server, options: &str) -> Client {
    let mut client = server.resp3_client();
    client.ok(format!("CLIENT TRACKING ON {options}"));
    client
}

#[test]
fn a_message_reaches_channels_patterns_and_both_protocols() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let (mut old, mut new, mut publisher) =
            (server.client(), server.resp3_client(), server.client());
        old.check("SUBSCRIBE news", "[subscribe news 1]");
        old.check("PSUBSCRIBE n*", "[psubscribe n* 2]");
        new.check("SSUBSCRIBE news", ">[ssubscribe news 1]");
        new.check("SUBSCRIBE news", ">[subscribe news 1]");
        publisher.check("PUBLISH news a", "3");
        publisher.check("SPUBLISH news b", "1");
        check_traffic(&mut old, &[], &["[message news a]", "[pmessage n* news a]"]);
        check_traffic(&mut new, &[], &[">[message news a]", ">[smessage news b]"]);
        new.call("HELLO 2");
        old.check("RESET", "RESET");
        publisher.check("PUBLISH news c", "1");
        check_traffic(&mut new, &[], &["[message news c]"]);
        drop(new);
        publisher.wait_for("PUBSUB CHANNELS", "[]");
        publisher.check("PUBSUB SHARDCHANNELS", "[]");
    });
}

#[test]
fn all_subscribers_see_one_order() {
    let server = start();
    let mut subscribers: Vec<_> = (0..4).map(|_| server.client()).collect();
    subscribers.iter_mut().for_each(|subscriber| _ = subscriber.call("PSUBSCRIBE *"));
    thread::scope(|scope| {
        for channel in 0..4 {
            let mut publisher = server.client();
            scope.spawn(move || {
                (0..200).for_each(|n| publisher.check(format!("PUBLISH {channel} {n}"), "4"))
            });
        }
    });
    let read_all =
        |client: &mut Client| (0..800).map(|_| client.read().texts()).collect::<Vec<_>>();
    let histories: Vec<_> = subscribers.iter_mut().map(read_all).collect();
    assert!(histories.iter().all(|history| *history == histories[0]));
    let from_one = histories[0].iter().filter(|message| message[2] == "1");
    assert!(from_one.map(|message| message[3].parse::<i32>().unwrap()).eq(0..200));
}

#[test]
fn events_of_all_shards_fall_between_the_replies() {
    let server = Launch::ostraca().workers(4).flags("--notify-keyspace-events E$x").start();
    let mut client = server.resp3_client();
    client.call("SUBSCRIBE __keyevent@0__:set");
    let keys = keys_on_distinct_shards::<40>("key");
    client.write(keys.iter().flat_map(|key| encode(["SET", key, "1"])).collect::<Vec<_>>());
    for key in &keys {
        client.check_next("OK");
        client.check_next(&format!(">[message __keyevent@0__:set {key}]"));
    }
    client.call("SUBSCRIBE __keyevent@0__:expired");
    client.check(["PEXPIRE", &keys[1], "1"], "1");
    client.check_next(&format!(">[message __keyevent@0__:expired {}]", keys[1]));
}

#[test]
fn a_subscriber_that_does_not_read_is_closed() {
    let server = Launch::ostraca().flags("--client-output-buffer-limit pubsub 1mb 0 0").start();
    let mut subscriber = server.client();
    subscriber.call("SUBSCRIBE news");
    server.client().wait_for(["PUBLISH", "news", &"x".repeat(500_000)], "0");
}

#[test]
fn an_invalidation_never_overtakes_the_reply_that_it_cancels() {
    let server = start();
    let (mut reader, mut writer) = (tracker(&server, ""), server.client());
    writer.ok("SET key 0");
    thread::scope(|scope| {
        scope.spawn(|| (0..1000).for_each(|_| _ = writer.call("INCR key")));
        while reader.call("GET key").integer() < 1000 {
            reader.check_next(">[invalidate [key]]");
        }
    });
}

#[test]
fn a_blocked_command_is_answered_before_its_invalidation() {
    let server = start();
    let (mut reader, mut writer) = (tracker(&server, ""), server.client());
    reader.send("XREAD BLOCK 0 STREAMS log 0");
    writer.wait_for_info("blocked_clients", "1");
    writer.pipeline(["XADD log 1 a b", "XADD log 2 a b"]);
    // The key was read twice: when the command blocked, and when it was served.
    let invalidation = ">[invalidate [log]]";
    check_traffic(&mut reader, &[], &["{log [[1-0 [a b]]]}", invalidation, invalidation]);
}

#[test]
fn each_mode_remembers_the_reads_that_it_should() {
    let server = start();
    let mut client = tracker(&server, "OPTIN");
    let requests = ["GET a", "CLIENT CACHING YES", "MGET b c", "GET d", "MSET a 1 b 1 c 1 d 1"];
    check_traffic(
        &mut client,
        &requests,
        &["nil", "OK", "[nil nil]", "nil", "OK", ">[invalidate [b]]", ">[invalidate [c]]"],
    );

    let mut client = tracker(&server, "OPTOUT NOLOOP");
    client.pipeline(["CLIENT CACHING NO", "MULTI", "GET a", "GET b", "EXEC", "GET c", "DEL c"]);
    client.call(["EVAL_RO", "return redis.call('get', 'd')", "1", "a"]);
    server.client().ok("MSET a 2 b 2 c 2 d 2");
    check_traffic(&mut client, &[], &[">[invalidate [d]]"]);

    let mut client = tracker(&server, "BCAST PREFIX user:");
    server.client().pipeline(["MSET user:2 a other a user:1 a"]);
    server.client().ok("FLUSHALL");
    check_traffic(&mut client, &[], &[">[invalidate [user:1 user:2]]", ">[invalidate nil]"]);
}

#[test]
fn invalidations_follow_a_redirect_until_it_breaks() {
    let server = start();
    let mut target = server.client();
    let id = target.call("CLIENT ID");
    target.call("SUBSCRIBE __redis__:invalidate");
    let mut client = tracker(&server, &format!("REDIRECT {id}"));
    client.pipeline(["MGET a b", "SET a 1"]);
    target.check_next("[message __redis__:invalidate [a]]");
    drop(target);
    client.wait_for("PUBSUB CHANNELS", "[]");
    check_traffic(&mut client, &["SET b 1"], &["OK", &format!(">[tracking-redir-broken {id}]")]);
    assert_eq!(
        client.call("CLIENT TRACKINGINFO").field("flags").to_string(),
        "~[on broken_redirect]"
    );
}

#[test]
fn an_eviction_is_published_and_invalidates() {
    let flags = "--notify-keyspace-events Ee --maxmemory-policy volatile-random";
    let server = Launch::ostraca().workers(4).flags(flags).start();
    let mut client = tracker(&server, "");
    client.pipeline(["SET key value EX 1000", "GET key", "SUBSCRIBE __keyevent@0__:evicted"]);
    server.client().ok("CONFIG SET maxmemory 1");
    check_traffic(
        &mut client,
        &[],
        &[">[invalidate [key]]", ">[message __keyevent@0__:evicted key]"],
    );
}

#[test]
fn a_full_table_invalidates_what_it_forgets() {
    let server = Launch::ostraca().workers(4).flags("--tracking-table-max-keys 3").start();
    let mut client = tracker(&server, "");
    client.call("MGET a b c d e");
    let mut forgotten = vec![client.read(), client.read()];
    client.ok("CONFIG SET tracking-table-max-keys 1");
    forgotten.extend([client.read(), client.read()]);
    client.ok("MSET a 1 b 1 c 1 d 1 e 1");
    forgotten.push(client.read());
    let mut keys: Vec<_> = forgotten.iter().flat_map(|push| push.items()[1].texts()).collect();
    keys.sort();
    assert_eq!(keys, ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_table_that_one_shard_has_filled_makes_room_for_the_others() {
    let server = Launch::ostraca().workers(4).flags("--tracking-table-max-keys 400").start();
    let (mut target, mut other) = (server.client(), server.client());
    let id = target.call("CLIENT ID");
    target.call("SUBSCRIBE __redis__:invalidate");
    let mut client = tracker(&server, &format!("REDIRECT {id}"));
    // These two tags lie on different shards.
    client.pipeline((0..400).map(|number| format!("GET {{a}}{number}")));
    client.pipeline((0..30).map(|number| format!("GET {{b}}{number}")));
    for _ in 0..30 {
        assert!(target.read().items()[2].texts()[0].starts_with("{a}"));
    }
    other.wait_for_info("tracking_total_keys", "400");
    other.ok("SET {b}7 value");
    target.check_next("[message __redis__:invalidate [{b}7]]");
    assert_eq!(other.info_number("tracking_total_items"), 399);
    client.ok("CLIENT TRACKING OFF");
    assert_eq!(other.info_number("tracking_total_keys"), 0);
    assert_eq!(other.info_number("tracking_total_items"), 0);
}

#[test]
fn a_key_that_never_changes_forgets_the_readers_that_left() {
    let server = start();
    let mut client = tracker(&server, "");
    client.call("GET key");
    for _ in 0..100 {
        tracker(&server, "").call("GET key");
        client.wait_for_info("connected_clients", "1");
    }
    assert!(client.info_number("tracking_total_items") < 10);
    server.client().ok("SET key value");
    client.check_next(">[invalidate [key]]");
}

#[test]
fn subscribers_on_every_worker_get_just_the_messages_of_their_time() {
    let server = start();
    let subscribe = |number: usize| {
        let mut client =
            if number.is_multiple_of(3) { server.resp3_client() } else { server.client() };
        client.call("SUBSCRIBE news");
        (client, if number.is_multiple_of(3) { ">" } else { "" })
    };
    let mut subscribers = Vec::from_iter((0..24).map(subscribe));
    let mut publisher = server.resp3_client();
    let requests =
        ["PUBLISH news 1", "SUBSCRIBE news", "PUBLISH news 2", "UNSUBSCRIBE", "PUBLISH news 3"];
    let traffic =
        ["24", ">[subscribe news 1]", "25", ">[message news 2]", ">[unsubscribe news 0]", "24"];
    check_traffic(&mut publisher, &requests, &traffic);
    for (client, mark) in &mut subscribers {
        for number in 1..=3 {
            client.check_next(&format!("{mark}[message news {number}]"));
        }
    }
}

#[test]
fn reads_changes_and_flushes_in_one_transaction_are_tracked_in_order() {
    let server = start();
    let mut client = tracker(&server, "");
    let requests = ["MULTI", "GET a", "FLUSHALL", "SET b 1", "GET b", "GET c", "SET c 1", "EXEC"];
    client.pipeline(requests);
    check_traffic(&mut client, &[], &[">[invalidate nil]", ">[invalidate [c]]"]);
    server.client().ok("MSET a 2 b 2 c 2");
    check_traffic(&mut client, &[], &[">[invalidate [b]]"]);
}

#[test]
fn a_message_goes_to_the_patterns_of_its_own_position() {
    let server = Launch::ostraca().workers(4).start();
    let (mut client, mut listener) = (server.resp3_client(), server.client());
    listener.call("PSUBSCRIBE a*");
    // The second is matched ahead of commit, by the patterns that the first made known.
    for _ in 0..2 {
        client.check("PUBLISH ab early", "1");
        assert_eq!(listener.read().texts()[1..], ["a*", "ab", "early"]);
    }
    let requests =
        ["PUBLISH ab 1", "PSUBSCRIBE *b", "PUBLISH ab 2", "PUNSUBSCRIBE *b", "PUBLISH ab 3"];
    client.write(requests.map(ostraca_test_support::encode).concat());
    let mut seen: Vec<_> = (0..6).map(|_| client.read().to_string()).collect();
    seen.retain(|reply| reply.contains("pmessage"));
    assert!(seen.len() == 1 && seen[0].contains("*b ab 2"), "{seen:?}");
    for message in ["1", "2", "3"] {
        assert_eq!(listener.read().texts()[1..], ["a*", "ab", message]);
    }
}
