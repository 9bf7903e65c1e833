//! Blocking pops and moves, with their keys on any shards.

use std::thread;
use std::time::{Duration, Instant};

use ostraca_test_support::{
    Client, Launch, Server, at_1_and_4_workers, keys_on_distinct_shards, wait_until,
};

/// Runs `body` at 1 and 4 workers, with a connection and four keys.
fn with_keys(body: impl Fn(&Server, &mut Client, [&str; 4])) {
    let keys: [_; 4] = keys_on_distinct_shards("key");
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        body(&server, &mut server.client(), keys.each_ref().map(String::as_str));
    });
}

/// A new connection that is blocked on `request`, and its id.
fn blocked(server: &Server, request: String) -> (Client, i64) {
    let (mut waiter, mut observer) = (server.client(), server.client());
    let before = observer.info_number("blocked_clients");
    let id = waiter.call("CLIENT ID").integer();
    waiter.send(request);
    observer.wait_for_info("blocked_clients", &(before + 1).to_string());
    (waiter, id)
}

#[test]
fn waiters_are_served_in_the_order_they_came() {
    with_keys(|server, client, [a, b, c, d]| {
        let requests = [
            format!("BLPOP {a} {d} 0"),
            format!("BLMPOP 0 3 {c} {b} {d} LEFT COUNT 2"),
            format!("BLMOVE {d} {b} LEFT LEFT 0"),
            format!("BRPOP {d} 0"),
        ];
        let waiters = requests.map(|request| blocked(server, request).0);
        client.check(format!("RPUSH {d} 1 2 3 4 5 6"), "6");
        let replies = [format!("[{d} 1]"), format!("[{d} [2 3]]"), "4".into(), format!("[{d} 6]")];
        waiters.into_iter().zip(replies).for_each(|(mut waiter, reply)| waiter.check_next(&reply));
        client.check(["LRANGE", d, "0", "-1"], "[5]");
        client.check(["LRANGE", b, "0", "-1"], "[4]");
    });
}

#[test]
fn a_waiter_is_served_before_the_next_command_of_a_pipeline() {
    with_keys(|server, client, [source, destination, ..]| {
        let (mut waiter, _) = blocked(server, format!("BLMOVE {source} {destination} LEFT LEFT 0"));
        let replies = client.pipeline([
            format!("RPUSH {source} x"),
            format!("LPOP {source}"),
            format!("LLEN {destination}"),
        ]);
        assert_eq!(replies.iter().map(ToString::to_string).collect::<Vec<_>>(), ["1", "nil", "1"]);
        waiter.check_next("x");
    });
}

#[test]
fn one_push_runs_through_a_chain_of_moves() {
    with_keys(|server, client, [a, b, c, d]| {
        let movers = [(c, d), (a, b), (b, c)]
            .map(|(from, to)| blocked(server, format!("BRPOPLPUSH {from} {to} 0")).0);
        let replies = client.pipeline([format!("RPUSH {a} x"), format!("LPOP {d}")]);
        assert_eq!(replies[1].text(), "x");
        movers.into_iter().for_each(|mut mover| mover.check_next("x"));
        client.check("DBSIZE", "0");
    });
}

#[test]
fn a_waiter_sees_only_the_outcome_of_a_transaction_and_only_its_own_type() {
    with_keys(|server, client, [a, b, ..]| {
        let (mut waiter, _) = blocked(server, format!("BZPOPMAX {a} {b} 0"));
        client.pipeline(["MULTI", &format!("ZADD {a} 1 gone"), &format!("DEL {a}"), "EXEC"]);
        client.pipeline([format!("RPUSH {b} listed"), format!("DEL {b}")]);
        client.pipeline(["MULTI", &format!("ZADD {b} 1 low"), &format!("ZADD {b} 2 top"), "EXEC"]);
        waiter.check_next(&format!("[{b} top 2]"));
    });
}

#[test]
fn a_move_to_a_key_of_another_type_leaves_the_element_for_the_next_waiter() {
    with_keys(|server, client, [a, b, ..]| {
        let (mut mover, _) = blocked(server, format!("BLMOVE {a} {b} LEFT LEFT 0"));
        let (mut popper, _) = blocked(server, format!("BLPOP {a} 0"));
        client.pipeline([format!("SET {b} text"), format!("RPUSH {a} x")]);
        assert!(mover.read().to_string().starts_with("-WRONGTYPE"));
        popper.check_next(&format!("[{a} x]"));
    });
}

#[test]
fn a_timeout_never_comes_early_and_the_pipeline_goes_on() {
    with_keys(|_, client, [a, b, ..]| {
        let start = Instant::now();
        let replies = client.pipeline([format!("BLPOP {a} {b} 0.05"), format!("RPUSH {b} x")]);
        // The server's clock counts whole milliseconds.
        assert!(start.elapsed() >= Duration::from_millis(49));
        assert!(replies[0].is_null());
        client.check(["LLEN", b], "1");
        client.check(format!("BZMPOP 0.0001 1 {a} MIN"), "nil");
    });
}

#[test]
fn a_waiter_that_is_unblocked_or_gone_takes_nothing() {
    with_keys(|server, client, [a, b, ..]| {
        let [(mut timed_out, first), (mut failed, second), gone] =
            [(); 3].map(|()| blocked(server, format!("BLPOP {a} {b} 0")));
        client.check(format!("CLIENT UNBLOCK {first}"), "1");
        client.check(format!("CLIENT UNBLOCK {first}"), "0");
        client.check(format!("CLIENT UNBLOCK {second} ERROR"), "1");
        timed_out.check_next("nil");
        failed.check_next("-UNBLOCKED client unblocked via CLIENT UNBLOCK");
        drop(gone);
        client.wait_for_info("blocked_clients", "0");
        client.check(["RPUSH", b, "x"], "1");
        client.check(["LLEN", b], "1");
    });
}

#[test]
fn a_blocked_connection_outlasts_the_idle_timeout() {
    let server = Launch::ostraca().workers(4).start();
    let (mut waiter, _) = blocked(&server, "BLPOP jobs 0".into());
    let mut idle = server.client();
    idle.ok("CONFIG SET timeout 1");
    idle.read_until_closed();
    wait_until("a push is answered", || server.client().try_call("RPUSH jobs x").is_ok());
    waiter.check_next("[jobs x]");
}

#[test]
fn no_element_is_lost_or_delivered_twice_while_timeouts_race_with_pushes() {
    const ELEMENTS: usize = 1200;
    with_keys(|server, client, [a, b, c, d]| {
        let consume = |request: String| {
            let (mut client, mut received) = (server.client(), Vec::new());
            wait_until("every element is delivered", || {
                let replies = std::iter::repeat_with(|| client.call(&request));
                for reply in replies.take_while(|reply| !reply.is_null()).collect::<Vec<_>>() {
                    if request.starts_with("BLPOP") {
                        received.push(reply.items()[1].integer());
                        client.call("INCR delivered");
                    }
                }
                client.call("INCRBY delivered 0").integer() >= ELEMENTS as i64
            });
            received
        };
        let mut received: Vec<_> = thread::scope(|scope| {
            let consumers = [
                format!("BLMOVE {a} {b} LEFT RIGHT 0.001"),
                format!("BLMOVE {b} {c} RIGHT LEFT 0.002"),
                format!("BLPOP {c} {d} 0.001"),
                format!("BLPOP {d} {b} {c} 0.003"),
            ];
            let consumers = consumers.map(|request| scope.spawn(|| consume(request)));
            for element in 0..ELEMENTS {
                client.call(format!("RPUSH {} {element}", [a, b, c, d][element % 4]));
            }
            consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
        });
        received.sort_unstable();
        assert_eq!(received, Vec::from_iter(0..ELEMENTS as i64));
        client.check(["EXISTS", a, b, c, d], "0");
    });
}

#[test]
fn swapdb_serves_waiters_in_the_same_order_on_any_number_of_shards() {
    with_keys(|server, client, _| {
        let keys = ["f", "c", "a", "e", "b", "d"];
        client.ok("SELECT 1");
        keys.iter().for_each(|key| client.check(["RPUSH", key, key], "1"));
        let _waiters = keys.map(|key| blocked(server, format!("BLMOVE {key} all LEFT RIGHT 0")));
        client.ok("SWAPDB 0 1");
        client.ok("SELECT 0");
        client.check("LRANGE all 0 -1", "[a b c d e f]");
    });
}
