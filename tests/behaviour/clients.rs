//! CLIENT: seeing, closing, silencing and pausing connections.

use ostraca_test_support::{at_1_and_4_workers, encode};

#[test]
fn the_list_shows_what_each_connection_is_doing() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let [mut admin, mut busy, mut listener] = std::array::from_fn(|_| server.client());
        let id = busy.call("CLIENT ID");
        busy.pipeline(["CLIENT SETNAME busy", "SELECT 3", "WATCH a b", "MULTI", "GET a"]);
        listener.call("PSUBSCRIBE news*");
        let line = admin.call(format!("CLIENT LIST ID {id}")).text();
        for field in ["name=busy", "flags=x", "db=3", "multi=1", "watch=2", "cmd=get"] {
            assert!(line.split(' ').any(|it| it == field), "no {field} in {line}");
        }
        let line = admin.call("CLIENT LIST TYPE pubsub").text();
        assert!(line.lines().count() == 1 && line.contains(" psub=1 "), "{line}");

        admin.check("CLIENT KILL TYPE normal", "1");
        assert_eq!(admin.call("CLIENT LIST").text().lines().count(), 2);
        assert_eq!(busy.read_until_closed(), b"");
        admin.write([encode("CLIENT KILL USER default SKIPME no"), encode("PING")].concat());
        assert_eq!(admin.read_until_closed(), b":2\r\n");
    });
}

#[test]
fn replies_are_skipped_exactly_as_asked() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.write(
            "CLIENT REPLY SKIP\nINCR n\nINCR n\nCLIENT REPLY SKIP\nSELECT 0\nINCR n\n\
            CLIENT REPLY SKIP\nCLIENT REPLY SKIP\nNONSENSE\nINCR n\n\
            CLIENT REPLY OFF\nCLIENT REPLY SKIP\nINCR n\nINCR n\nCLIENT REPLY ON\nINCR n\nQUIT\n",
        );
        assert_eq!(client.read_until_closed(), b":2\r\n:3\r\n:4\r\n+OK\r\n:7\r\n+OK\r\n");
    });
}

#[test]
fn a_pause_holds_writes_back_until_it_ends() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let (mut admin, mut writer) = (server.client(), server.client());
        admin.ok("CLIENT PAUSE 600000 WRITE");
        admin.ok("CLIENT PAUSE 1 WRITE");
        writer.send("INCR n");
        admin.wait_for_info("blocked_clients", "1");
        admin.check("GET n", "nil");
        admin.check(["EVAL", "#!lua flags=no-writes\nreturn redis.call('GET', 'n')", "0"], "nil");
        admin.ok("CLIENT UNPAUSE");
        writer.check_next("1");
        admin.ok("CLIENT PAUSE 20");
        writer.check("INCR n", "2");
    });
}
