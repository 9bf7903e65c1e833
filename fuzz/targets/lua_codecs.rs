//! A byte that picks a library, and then its input. A format or options end at the first `|`.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::{seed, split_once};
use ostraca_lua::{AclVerdict, Call, CommandKeys, Host, Interpreter, LogLevel, Resp, Script};
use std::cell::RefCell;

const CHECKS: [&str; 5] = ["cjson", "settings", "cmsgpack", "struct", "bit"];
const SEEDS: [&[u8]; 8] = [
    b"\x00{\"a\":[1,-2.5e3,true,null,{}],\"\\u00e9\\ud83d\\ude00\\n\":\"\\/\"}",
    b"\x01encode_max_depth 2;encode_number_precision 3;decode_invalid_numbers off|[[1.2345],nan]",
    b"\x01encode_sparse_array on 2 3;encode_invalid_numbers null;decode_array_with_array_mt on|[]",
    b"\x02\x82\xa1a\x93\x01\xcd\x01\x00\xc3\x05\xcb\x3f\xf8\0\0\0\0\0\0",
    b"\x021 1|\xd0\x80\xd9\x01x\xdc\0\x01\xc0",
    b"\x03>!4bHi3dc2x|1 2 -3 4.5 abc",
    b"\x03<Bc0sfI16|\x02abcd\0 1.5 7",
    b"\x04305419896 -4 1e18",
];

/// The checks call no command.
struct Nobody;

impl Host for Nobody {
    fn call(&mut self, _: &[&[u8]], _: Resp) -> &[u8] {
        unreachable!()
    }

    fn acl_check_cmd(&mut self, _: &[&[u8]]) -> AclVerdict {
        unreachable!()
    }

    fn set_repl(&mut self, _: bool, _: bool) {}

    fn log(&mut self, _: LogLevel, _: &[u8]) {}

    fn interrupted(&mut self) -> bool {
        false
    }
}

thread_local! {
    static LUA: RefCell<(Interpreter, Script)> = RefCell::new((
        Interpreter::new(64 << 20),
        Script::new(include_bytes!("lua_codecs.lua"), |_| CommandKeys::Other).unwrap(),
    ));
}

fuzz_target!(init: seed(|| SEEDS.into()), |data: &[u8]| {
    let [choice, input @ ..] = data else { return };
    let (check, (head, tail)) = (CHECKS[*choice as usize % CHECKS.len()], split_once(input, b'|'));
    let args = &[check.as_bytes(), head, tail, input];
    let (call, mut reply) = (Call { keys: &[], args, resp: Resp::Two, budget: 1 << 20 }, vec![]);
    LUA.with_borrow_mut(|(lua, script)| lua.run(script, &call, &mut Nobody, &mut reply));
    assert_eq!(String::from_utf8_lossy(&reply), "$-1\r\n");
});
