//! The `redis` table.
//!
//! Invariant: every failure is an error table, `{err = "CODE message"}`, whether it is raised or
//! returned.

use ostraca_text::{FloatBuffer, format_f64};

use crate::host::{AclVerdict, Host, LogLevel, Resp};
use crate::vm::{Kind, Lua, native};
use crate::{from_resp, run, script};

const VERSION: (&str, i32) = ("8.8.0", 0x08_08_00);
const LOG_LEVELS: [(&str, LogLevel); 4] = [
    ("LOG_DEBUG", LogLevel::Debug),
    ("LOG_VERBOSE", LogLevel::Verbose),
    ("LOG_NOTICE", LogLevel::Notice),
    ("LOG_WARNING", LogLevel::Warning),
];
const REPL_AOF: i32 = 1;
const REPL_REPLICA: i32 = 2;
const REPL_ALL: i32 = REPL_AOF | REPL_REPLICA;
const WRONG_ARGUMENTS: &[u8] = b"ERR wrong number or type of arguments";

/// Pushes a `redis` table with only what a library may also use while it loads.
pub fn push_common_functions(lua: &mut Lua) {
    lua.new_table(0, 32);
    lua.set_natives(&[("log", native!(log))]);
    for (level, (name, _)) in (0..).zip(LOG_LEVELS) {
        set_constant(lua, name, level);
    }
    lua.push(VERSION.0);
    lua.set(-2, "REDIS_VERSION");
    set_constant(lua, "REDIS_VERSION_NUM", VERSION.1);
}

pub fn push_library(lua: &mut Lua) {
    push_common_functions(lua);
    lua.set_natives(&[
        ("call", native!(|lua| if call_command(lua) { 1 } else { lua.raise() })),
        (
            "pcall",
            native!(|lua| {
                call_command(lua);
                1
            }),
        ),
        ("error_reply", native!(error_reply)),
        ("status_reply", native!(status_reply)),
        ("sha1hex", native!(sha1hex)),
        ("setresp", native!(setresp)),
        ("set_repl", native!(set_repl)),
        ("acl_check_cmd", native!(acl_check_cmd)),
    ]);
    set_constant(lua, "REPL_NONE", 0);
    set_constant(lua, "REPL_AOF", REPL_AOF);
    set_constant(lua, "REPL_SLAVE", REPL_REPLICA);
    set_constant(lua, "REPL_REPLICA", REPL_REPLICA);
    set_constant(lua, "REPL_ALL", REPL_ALL);
}

/// Adds the functions that only EVAL has. Each answers as it does in Redis when no debugger runs.
pub fn add_eval_functions(lua: &mut Lua) {
    fn return_bool(lua: &mut Lua, value: bool) -> i32 {
        lua.push_bool(value);
        1
    }
    lua.set_natives(&[
        ("replicate_commands", native!(|lua| return_bool(lua, true))),
        ("breakpoint", native!(|lua| return_bool(lua, false))),
        ("debug", native!(|_| 0)),
    ]);
}

fn set_constant(lua: &mut Lua, name: &str, value: i32) {
    lua.push_number(value.into());
    lua.set(-2, name);
}

/// Pushes an error table. A message of one word gets the code `ERR`.
pub fn push_error(lua: &mut Lua, message: &[u8]) {
    lua.new_table(0, 2);
    lua.push(if message.contains(&b' ') { "" } else { "ERR " });
    lua.push(run::trim_line_ends(message));
    lua.concat();
    lua.set(-2, "err");
}

/// Turns all arguments into strings, or returns false and pushes an error.
fn prepare_arguments(lua: &mut Lua) -> bool {
    if lua.top() == 0 {
        push_error(lua, b"ERR Please specify at least one argument for this redis lib call");
        return false;
    }
    for index in 1..=lua.top() {
        match lua.kind(index) {
            Kind::String => {}
            Kind::Number => {
                let number = lua.number(index);
                if number == 0.0 {
                    lua.push("0");
                } else if number.is_nan() && number.is_sign_negative() {
                    lua.push("-nan");
                } else {
                    lua.push(format_f64(number, &mut FloatBuffer::default()));
                }
                lua.replace(index);
            }
            _ => {
                push_error(lua, b"ERR Lua redis lib command arguments must be strings or integers");
                return false;
            }
        }
    }
    true
}

/// Pushes a command's reply, and says whether it succeeded.
fn call_command(lua: &mut Lua) -> bool {
    let state = &lua.context().run;
    if state.killed.get() {
        lua.raise_error_table(run::kill_message(lua.context()));
    }
    prepare_arguments(lua)
        && lua.with_host(|lua, host| {
            let reply =
                lua.with_strings(move |arguments| Host::call(host, arguments, state.resp.get()));
            lua.set_top(0);
            from_resp::push(lua, reply);
            !matches!(reply.first(), Some(b'-' | b'!'))
        })
}

fn error_reply(lua: &mut Lua) -> i32 {
    let is_one_string = lua.top() == 1 && lua.kind(1) == Kind::String;
    let message =
        if is_one_string { run::until_nul(lua.check_and_pin_text(1)) } else { WRONG_ARGUMENTS };
    push_error(lua, message.strip_prefix(b"-").unwrap_or(message));
    1
}

fn status_reply(lua: &mut Lua) -> i32 {
    if lua.top() == 1 && lua.kind(1) == Kind::String {
        from_resp::wrap_in(lua, "ok");
    } else {
        push_error(lua, WRONG_ARGUMENTS);
    }
    1
}

fn sha1hex(lua: &mut Lua) -> i32 {
    if lua.top() != 1 {
        lua.raise_error_table("ERR wrong number of arguments");
    }
    lua.push(script::sha1_hex(lua.text(1).unwrap_or_default()));
    1
}

fn setresp(lua: &mut Lua) -> i32 {
    if lua.top() != 1 {
        lua.raise_error_table("ERR redis.setresp() requires one argument.");
    }
    lua.context().run.resp.set(match lua.number(1) as i32 {
        2 => Resp::Two,
        3 => Resp::Three,
        _ => lua.raise_error_table("ERR RESP version must be 2 or 3."),
    });
    0
}

fn set_repl(lua: &mut Lua) -> i32 {
    if lua.top() != 1 {
        lua.raise_error_table("ERR redis.set_repl() requires one argument.");
    }
    let targets = lua.number(1) as i32;
    if targets & !REPL_ALL != 0 {
        lua.raise_error_table(
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        );
    }
    lua.with_host(|_, host| host.set_repl(targets & REPL_AOF != 0, targets & REPL_REPLICA != 0));
    0
}

fn acl_check_cmd(lua: &mut Lua) -> i32 {
    if !prepare_arguments(lua) {
        lua.raise();
    }
    match lua.with_host(|lua, host| lua.with_strings(|arguments| host.acl_check_cmd(arguments))) {
        AclVerdict::UnknownCommand => {
            lua.raise_error_table("ERR Invalid command passed to redis.acl_check_cmd()")
        }
        AclVerdict::WrongArity => {
            lua.raise_error_table("ERR Wrong number of args for redis.acl_check_cmd()")
        }
        verdict => lua.push_bool(verdict == AclVerdict::Allowed),
    }
    1
}

fn log(lua: &mut Lua) -> i32 {
    if lua.top() < 2 {
        lua.raise_error_table("ERR redis.log() requires two arguments or more.");
    }
    if !lua.is_numeric(1) {
        lua.raise_error_table("ERR First argument must be a number (log level).");
    }
    let Some(&(_, level)) = LOG_LEVELS.get(lua.number(1) as i32 as usize) else {
        lua.raise_error_table("ERR Invalid log level.")
    };
    lua.start_text();
    for index in 2..=lua.top() {
        if let Some(word) = lua.text(index) {
            lua.append(if index == 2 { b"" } else { b" " });
            lua.append(word);
        }
    }
    lua.push_text();
    let message = lua.check_and_pin_text(-1);
    lua.with_host(|_, host| host.log(level, message));
    0
}
