//! JSON's commands, against RedisJSON 8.8 if `REJSON_MODULE` names it, and always against its
//! recorded replies.

use crate::COMMANDS_PER_EPISODE;
use crate::modules::{Module, run};
use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Dataset, Launch, Server};

pub const REJSON: Module = Module { name: "ReJSON", variable: "REJSON_MODULE", group: "json" };

#[test]
fn json_agrees_with_the_module_or_else_with_its_recording() {
    let Some(redis) = REJSON.compare() else { return };
    let (ostraca, workload) = (Launch::ostraca().workers(4).start(), Workload::load("json"));
    interchange(&redis, &ostraca, &workload);
    interchange(&ostraca, &redis, &workload);
}

/// Sends documents from one server to the other: by DUMP, by a full sync, and by live writes.
fn interchange(from: &Server, to: &Server, workload: &Workload) {
    let (mut source, mut target) = (from.client(), to.client());
    // A result may have 17 digits, the last of which RedisJSON can misread in a snapshot's text.
    let without_arithmetic = |episode| {
        let mut steps = workload.generate(episode, COMMANDS_PER_EPISODE);
        steps.retain(|step| !step.arguments[0].to_ascii_uppercase().starts_with(b"JSON.NUM"));
        steps
    };
    source.ok("REPLICAOF NO ONE");
    source.ok("CONFIG SET repl-diskless-sync-delay 0");
    target.ok("FLUSHALL");
    for episode in 0..20 {
        run(from, episode, without_arithmetic(episode));
        for key in source.call("KEYS *j*").items() {
            source.call(["COPY", &key.text(), &format!("{key}:{episode}"), "DB", "1"]);
            let payload = source.call([b"DUMP", key.bytes()]);
            target.ok([&b"RESTORE"[..], b"key", b"0", payload.bytes(), b"REPLACE"]);
            assert_eq!(target.call("JSON.GET key"), source.call([b"JSON.GET", key.bytes()]));
        }
    }
    let large = format!("[{}0]", r#"{"name":"é\n","at":[1.5,-2,0.1]},"#.repeat(50_000));
    source.ok(["JSON.SET", "large", "$", &large]);
    for precision in ["FP16", "FP32"] {
        source.ok(["JSON.SET", precision, "$", "[0.1,-7.3,1000]", "FPHA", precision]);
    }
    target.ok(format!("REPLICAOF 127.0.0.1 {}", from.port()));
    target.wait_for_info("master_link_status", "up");
    for episode in 0..20 {
        source.ok("SET text x");
        assert_eq!(source.call("WAIT 1 60000").integer(), 1);
        let [original, copy] = [&mut source, &mut target].map(Dataset::read);
        assert_eq!(original.differences(&copy), [""; 0], "before episode {episode}");
        run(from, episode, without_arithmetic(episode));
    }
    assert_eq!(source.info_number("sync_full"), 1);
}
