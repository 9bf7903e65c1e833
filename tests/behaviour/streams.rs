//! What streams do over time and across connections, which no comparison of replies can show.

use ostraca_test_support::{Launch, at_1_and_4_workers, keys_on_distinct_shards, wait_until};

#[test]
fn an_entry_wakes_every_reader_and_one_consumer() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let [mut writer, mut reader, mut first, mut second] = [(); 4].map(|()| server.client());
        let [a, b] = keys_on_distinct_shards("feed");
        writer.ok(format!("XGROUP CREATE {b} streams $ MKSTREAM"));
        reader.send(format!("XREAD BLOCK 0 STREAMS {a} {b} $ $"));
        first.send(format!("XREADGROUP GROUP streams streams BLOCK 0 STREAMS {b} >"));
        writer.wait_for_info("blocked_clients", "2");
        second.send(format!("XREADGROUP GROUP streams other BLOCK 0 STREAMS {b} >"));
        writer.wait_for_info("blocked_clients", "3");
        writer.call(format!("XADD {b} 7-7 f v"));
        let entry = writer.call(format!("XREAD STREAMS {b} 0"));
        assert_eq!([reader.read(), first.read()], [entry.clone(), entry]);
        writer.check(format!("XGROUP DESTROY {b} streams"), "1");
        assert!(second.read().to_string().contains("NOGROUP"));
    });
}

#[test]
fn a_waiting_claim_gets_an_entry_once_it_is_idle() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.pipeline([
            "XADD s 1-1 f v",
            "XGROUP CREATE s g 0",
            "XREADGROUP GROUP g a STREAMS s >",
        ]);
        let reply = client.call("XREADGROUP GROUP g b BLOCK 0 CLAIM 200 STREAMS s >");
        let claimed = reply.items()[0].items()[1].items()[0].items();
        assert!(claimed[0].text() == "1-1" && claimed[2].integer() >= 200);
    });
}

#[test]
fn a_retried_message_is_added_once_until_it_is_forgotten() {
    let server = Launch::ostraca().flags("--stream-idmp-duration 1000").start();
    let mut client = server.client();
    let named = client.call("XADD s IDMP p m * f 1");
    assert_eq!(client.call("XADD s IDMP p m * f 2"), named);
    let unnamed = client.call("XADD s IDMPAUTO p * a 1 b 2");
    assert_eq!(client.call("XADD s IDMPAUTO p * b 2 a 1"), unnamed);
    assert_ne!(client.call("XADD s IDMP other m * f 1"), named);
    client.check("XLEN s", "3");
    assert_eq!(client.call("XINFO STREAM s").field("iids-duplicates").integer(), 2);
    client.ok("XCFGSET s IDMP-DURATION 1");
    let brief = client.call("XADD s IDMP p m * f 1");
    wait_until("the message is forgotten", || client.call("XADD s IDMP p m * f 1") != brief);
}
