//! Every history is one that a single thread could have produced, whichever shards the keys are on.

use std::thread;

use ostraca_test_support::{Client, Launch, Reply, Server, keys_on_distinct_shards};

const ROUNDS: usize = 500;

/// Runs three writers to their end, each with its own series of numbers, while three readers look.
fn race(
    server: &Server,
    write: impl Fn(&mut Client, usize) + Sync,
    look: impl Fn(&mut Client) + Sync,
) {
    thread::scope(|scope| {
        for writer in 0..3 {
            let (write, look) = (&write, &look);
            let writing = scope.spawn(move || {
                let mut client = server.client();
                (0..ROUNDS).for_each(|round| write(&mut client, round * 3 + writer));
            });
            let mut client = server.client();
            scope.spawn(move || {
                look(&mut client);
                while !writing.is_finished() {
                    look(&mut client);
                }
                writing.join().unwrap();
            });
        }
    });
}

/// The replies of the commands, run as one transaction.
fn transaction(client: &mut Client, commands: impl IntoIterator<Item = String>) -> Vec<Reply> {
    let requests = ["MULTI".to_owned()].into_iter().chain(commands).chain(["EXEC".to_owned()]);
    client.pipeline(requests).last().unwrap().items().to_vec()
}

#[test]
fn mget_never_sees_half_an_mset() {
    let server = Launch::ostraca().workers(4).start();
    let [a, b, c, d] = keys_on_distinct_shards("key");
    race(
        &server,
        |client, n| client.ok(format!("MSET {a} {n} {b} {n} {c} {n} {d} {n}")),
        |client| {
            for reply in client.pipeline(vec![format!("MGET {d} {c} {b} {a}"); 4]) {
                assert!(reply.items().iter().all(|value| *value == reply.items()[0]), "{reply}");
            }
        },
    );
}

#[test]
fn a_pipeline_takes_effect_in_the_order_sent() {
    let server = Launch::ostraca().workers(4).start();
    let [data, flag] = keys_on_distinct_shards("key");
    server.client().ok(format!("MSET {data} 0 {flag} 0"));
    race(
        &server,
        |client, _| {
            drop(client.pipeline([&data, &flag, &data, &flag].map(|key| format!("INCR {key}"))))
        },
        |client| {
            let seen = client.pipeline([
                format!("GET {flag}"),
                format!("GET {data}"),
                format!("MGET {flag} {data}"),
            ]);
            for pair in [&seen[..2], seen[2].items()] {
                assert!(
                    pair[0].integer() <= pair[1].integer(),
                    "the flag overtook the data: {seen:?}"
                );
            }
        },
    );
    server.client().check(format!("MGET {data} {flag}"), &format!("[{0} {0}]", ROUNDS * 6));
}

#[test]
fn a_renamed_key_always_has_exactly_one_name() {
    let server = Launch::ostraca().workers(4).start();
    let names: [_; 4] = keys_on_distinct_shards("name");
    server.client().ok(["SET", &names[0], "token"]);
    race(
        &server,
        |client, n| drop(client.call(["RENAME", &names[n % 4], &names[(n + 1) % 4]])),
        |client| {
            client.check(format!("EXISTS {}", names.join(" ")), "1");
            client.check("DBSIZE", "1");
        },
    );
}

#[test]
fn transfers_in_transactions_conserve_the_total() {
    let server = Launch::ostraca().workers(4).start();
    let accounts: [_; 5] = keys_on_distinct_shards("account");
    accounts.iter().for_each(|account| server.client().ok(["SET", account, "1000"]));
    race(
        &server,
        |client, n| {
            let (from, to) = (&accounts[n % 5], &accounts[n / 5 % 5]);
            let replies =
                transaction(client, [format!("DECRBY {from} {n}"), format!("INCRBY {to} {n}")]);
            assert!(!replies.iter().any(Reply::is_error), "{replies:?}");
        },
        |client| {
            let one_by_one =
                transaction(client, accounts.iter().map(|account| format!("GET {account}")));
            let at_once = client.call(format!("MGET {}", accounts.join(" ")));
            for balances in [&one_by_one, at_once.items()] {
                assert_eq!(balances.iter().map(Reply::integer).sum::<i64>(), 5000);
            }
        },
    );
}

#[test]
fn a_moved_element_is_never_in_both_keys_or_in_neither() {
    let server = Launch::ostraca().workers(4).start();
    let [set, other_set, list, other_list] = keys_on_distinct_shards("place");
    server.client().pipeline([["SADD", &set, "x"], ["RPUSH", &list, "x"]]);
    race(
        &server,
        |client, n| {
            let (sets, lists) = ([&set, &other_set], [&list, &other_list]);
            let (from, to) = (n % 2, 1 - n % 2);
            let replies = client.pipeline([
                format!("SMOVE {} {} x", sets[from], sets[to]),
                format!("LMOVE {} {} LEFT RIGHT", lists[from], lists[to]),
            ]);
            assert!(!replies.iter().any(Reply::is_error), "{replies:?}");
        },
        |client| {
            client.check(["SUNION", &set, &other_set], "[x]");
            client.check(["SINTER", &set, &other_set], "[]");
            client.check(["EXISTS", &list, &other_list], "1");
        },
    );
}
