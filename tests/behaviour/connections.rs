//! How connections are accepted, limited and closed.

use ostraca_test_support::{Client, Launch, PATIENCE, at_1_and_4_workers, wait_until};
use socket2::SockRef;
use std::net::TcpStream;

#[test]
fn protected_mode_is_on_and_admits_loopback_and_the_unix_socket() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--unixsocket server.sock").start();
        server.client().check("CONFIG GET protected-mode", "[protected-mode yes]");
        server.client().ok("SET key shared");
        Client::connect_unix(server.dir().join("server.sock")).unwrap().check("GET key", "shared");
    });
}

#[test]
fn the_unix_socket_is_replaced_after_a_crash_and_removed_at_exit() {
    let mut server = Launch::ostraca().flags("--unixsocket server.sock").start();
    let path = server.dir().join("server.sock");
    server.restart();
    Client::connect_unix(&path).unwrap().check("PING", "PONG");
    assert!(server.terminate().success());
    assert!(!path.exists());
}

#[test]
fn maxclients_refuses_the_next_client_until_one_leaves() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--maxclients 3").start();
        let admitted = || {
            let mut client = None;
            wait_until("a place is free", || {
                client.insert(server.client()).try_call("PING").is_ok_and(|reply| !reply.is_error())
            });
            client.unwrap()
        };
        let mut clients = vec![admitted(), admitted(), admitted()];
        assert_eq!(server.client().read_until_closed(), b"-ERR max number of clients reached\r\n");
        clients.pop();
        admitted().check("PING", "PONG");
    });
}

#[test]
fn timeout_closes_idle_clients_and_spares_busy_ones() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--timeout 2").start();
        let (mut busy, mut idle) = (server.client(), server.client());
        idle.check("PING", "PONG");
        busy.wait_for_info("connected_clients", "1");
        assert_eq!(idle.read_until_closed(), b"");
    });
}

#[test]
fn quit_answers_what_came_before_and_runs_nothing_after() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.write("SET before x\r\nQUIT\r\nSET after x\r\n");
        assert_eq!(client.read_until_closed(), b"+OK\r\n+OK\r\n");
        server.client().check("MGET before after", "[x nil]");
    });
}

/// telnet sends such a byte at an interrupt. The kernel ends a read there.
#[test]
fn requests_behind_urgent_data_are_answered() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let socket = TcpStream::connect(server.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut client = Client::over(socket.try_clone().unwrap());
        client.check("PING", "PONG");
        server.freeze();
        client.send("ECHO before");
        SockRef::from(&socket).send_out_of_band(b"!").unwrap();
        client.send("ECHO after");
        server.thaw();
        client.check_next("before");
        client.check_next("after");
    });
}

#[test]
fn clients_that_leave_with_requests_in_flight_are_forgotten() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        for _ in 0..100 {
            server.client().write("MSET a 1 b 2 c 3\r\n".repeat(50) + "*2\r\n$3\r\nGET");
        }
        server.client().wait_for_info("connected_clients", "1");
    });
}
