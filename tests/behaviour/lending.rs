//! A connection cannot tell which thread of a pair of workers serves it.

use std::thread;

use ostraca_test_support::{Client, Launch, Server, keys_on_distinct_shards, wait_until};

/// A server whose second worker has lent its connections, with a connection of each worker.
fn lent(flags: &str) -> (Server, [Client; 2]) {
    let server = Launch::ostraca().workers(2).flags(flags).start();
    let mut clients = [0, 1].map(|worker| client_of(&server, worker));
    await_loan(&mut clients[1]);
    (server, clients)
}

fn client_of(server: &Server, worker: usize) -> Client {
    let is_wanted = |client: &mut Client| {
        client.call("CLIENT INFO").text().contains(&format!("io-thread={worker}"))
    };
    let mut clients = (0..8).map(|_| server.client());
    clients.find_map(|mut client| is_wanted(&mut client).then_some(client)).unwrap()
}

/// Ends the loan, if there is one, and waits for the next.
fn await_loan(client: &mut Client) {
    client.ok("CONFIG SET lend-connections never");
    thread::sleep(std::time::Duration::from_millis(30));
    let before = client.info_number("ostraca_lendings");
    client.ok("CONFIG SET lend-connections always");
    wait_until("it lends", || client.info_number("ostraca_lendings") > before);
}

#[test]
fn no_command_is_lost_or_reordered_as_connections_change_hands() {
    let (server, [mut control, _]) = lent("--appendonly yes");
    thread::scope(|scope| {
        let changing = scope.spawn(|| (0..8).for_each(|_| await_loan(&mut control)));
        let mut clients: Vec<_> = (0..6).map(|number| client_of(&server, number % 2)).collect();
        let mut count = 0;
        while count == 0 || !changing.is_finished() {
            count += 1;
            for (number, client) in clients.iter_mut().enumerate() {
                let [a, b] = keys_on_distinct_shards(&format!("key{number}"));
                [format!("INCR {a}"), format!("COPY {a} {b} REPLACE"), format!("GET {b}")]
                    .into_iter()
                    .for_each(|request| client.send(request));
            }
            for client in &mut clients {
                let count = count.to_string();
                [&count, "1", &count].iter().for_each(|reply| client.check_next(reply));
            }
        }
    });
}

#[test]
fn a_lent_connection_gets_its_answers_messages_and_timeouts() {
    let (server, [mut first, mut second]) = lent("");
    second.send("BLPOP queue 0");
    first.wait_for_info("blocked_clients", "1");
    first.check("RPUSH queue job", "1");
    second.check_next("[queue job]");
    second.check("BLPOP queue 0.05", "nil");

    let mut subscriber = client_of(&server, 1);
    let id = subscriber.call("CLIENT ID");
    subscriber.check("SUBSCRIBE news", "[subscribe news 1]");
    first.check("PUBLISH news hello", "1");
    subscriber.check_next("[message news hello]");
    first.check(format!("CLIENT KILL ID {id}"), "1");
    assert_eq!(subscriber.read_until_closed(), b"");
}

#[test]
fn an_endless_script_leaves_the_connections_of_both_workers_served() {
    for caller in 0..2 {
        let (server, mut clients) = lent("--busy-reply-threshold 50");
        let mut killer = client_of(&server, 1);
        let mut running = client_of(&server, caller);
        running.send(["EVAL", "while true do end", "0"]);
        for client in &mut clients {
            let is_busy = || client.call("GET key").to_string().contains("BUSY");
            wait_until("the script is overdue", is_busy);
        }
        killer.ok("SCRIPT KILL");
        assert!(running.read().to_string().contains("Script killed"));
        clients.iter_mut().for_each(|client| client.check("GET key", "nil"));
    }
}
