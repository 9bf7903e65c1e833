//! The environment that scripts see.
//!
//! Invariant: no script can obtain a shared table that it could write to.
//!
//! Stock Lua has no read-only tables. So a script gets an empty *proxy*, whose metatable reads
//! from the real table and refuses writes. The functions that bypass metatables are wrapped: those
//! that read use the real table, and those that write raise an error. `getfenv`, `setfenv` and
//! `newproxy` are absent, as in Redis (CVE-2025-46818).

use crate::vm::{GLOBALS, Kind, Lua, Native, Reference, native, upvalue};
use crate::{api, libraries};

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// Lua's matcher recurses once for each of these in a pattern, with no check of its own.
const PATTERN_OPERATORS: &[u8] = b"?*+-(";
const MAX_PATTERN_OPERATORS: usize = 5000;

/// Pushes the `__newindex` function of every proxy, which raises an error. A proxy's metatable also
/// holds it under the key `cjson.null`, which is how [`unwrap_proxy`] recognises one. Scripts cannot
/// obtain the function, so they cannot forge a proxy.
fn push_write_guard(lua: &Lua) {
    lua.get(crate::vm::REGISTRY, "proxy");
}

/// Replaces the table on top of the stack with its proxy.
pub fn make_read_only(lua: &mut Lua) {
    lua.new_table(0, 0);
    lua.new_table(0, 3);
    lua.push_copy(-3);
    lua.set(-2, "__index");
    push_write_guard(lua);
    lua.set(-2, "__newindex");
    lua.push_null();
    push_write_guard(lua);
    lua.raw_set(-3);
    lua.set_metatable(-2);
    lua.remove(-2);
}

/// Replaces a proxy at this positive index with its real table, and says whether it was one.
pub fn unwrap_proxy(lua: &mut Lua, index: i32) -> bool {
    let top = lua.top();
    if index > top || !lua.push_metatable(index) {
        return false;
    }
    lua.push_null();
    lua.raw_get(-2);
    let is_proxy = lua.kind(-1) == Kind::Function && {
        push_write_guard(lua);
        lua.raw_equal(-1, -2)
    };
    if is_proxy {
        lua.get(top + 1, "__index");
        lua.replace(index);
    }
    lua.set_top(top);
    is_proxy
}

/// Makes reading a missing field of the table on top of the stack an error.
pub fn make_strict(lua: &mut Lua) {
    for _ in 0..2 {
        lua.new_table(0, 2);
        lua.set_natives(&[("__index", native!(missing_global))]);
    }
    make_read_only(lua);
    lua.set(-2, "__metatable");
    lua.set_metatable(-2);
}

/// Points the proxy of the globals at another real table.
pub fn use_globals(lua: &mut Lua, globals: Reference) {
    lua.push_metatable(GLOBALS);
    lua.push_referenced(globals);
    lua.set(-2, "__index");
    lua.pop(1);
}

/// Builds the sandbox and returns the real table of globals. `extend` may add to `redis`, which is
/// on top of the stack.
pub fn install(lua: &mut Lua, extend: fn(&mut Lua)) -> Reference {
    lua.push_native(native!(|lua| lua.fail(READ_ONLY)), 0);
    lua.set(crate::vm::REGISTRY, "proxy");
    lua.push_copy(GLOBALS);
    let globals = lua.top();
    restrict_base(lua);

    let read_through_proxy = native!(read_through_proxy);
    let limit_pattern = native!(limit_pattern);
    let publish = |lua: &mut Lua, name| {
        make_read_only(lua);
        lua.set(globals, name);
    };
    lua.get(globals, "table");
    wrap(lua, &["insert"], native!(refuse_proxy));
    wrap(lua, &["foreach"], read_through_proxy);
    publish(lua, "table");
    lua.get(globals, "string");
    wrap(lua, &["match", "gmatch", "gfind", "gsub"], limit_pattern);
    wrap(
        lua,
        &["find"],
        native!(|lua| if lua.truthy(4) { lua.delegate() } else { self::limit_pattern(lua) }),
    );
    wrap(lua, &["rep"], native!(string_rep));
    publish(lua, "string");
    lua.get(globals, "math");
    libraries::random::install(lua);
    publish(lua, "math");
    lua.get(globals, "coroutine");
    publish(lua, "coroutine");
    lua.get(globals, "os");
    publish(lua, "os");
    for (name, push_library) in libraries::ALL {
        push_library(lua);
        publish(lua, name);
    }
    api::push_library(lua);
    extend(lua);
    publish(lua, "redis");

    lua.push("");
    lua.push_metatable(-1);
    lua.new_table(0, 1);
    lua.get(globals, "string");
    lua.set(-2, "__index");
    make_read_only(lua);
    lua.set(-2, "__metatable");
    lua.set_top(globals);

    make_strict(lua);
    lua.push_copy(globals);
    make_read_only(lua);
    lua.push_copy(-1);
    lua.set(globals, "_G");
    lua.replace_globals();
    lua.reference()
}

fn restrict_base(lua: &mut Lua) {
    for name in ["print", "getfenv", "setfenv"] {
        lua.push_nil();
        lua.set(-2, name);
    }
    wrap(lua, &["next", "rawget", "getmetatable"], native!(read_through_proxy));
    wrap(lua, &["rawset", "setmetatable"], native!(refuse_proxy));
    wrap(lua, &["collectgarbage"], native!(collect_garbage));
    lua.get(-1, "next");
    lua.push_native(native!(pairs), 1);
    lua.set(-2, "pairs");
    lua.set_natives(&[
        ("unpack", native!(unpack)),
        ("pcall", native!(pcall)),
        ("xpcall", native!(xpcall)),
        ("load", native!(load)),
        ("loadstring", native!(loadstring)),
    ]);
}

/// Replaces functions of the table on top of the stack with a wrapper that may delegate to them.
fn wrap(lua: &mut Lua, names: &[&str], wrapper: Native) {
    for name in names {
        lua.get(-1, name);
        lua.push_native(wrapper, 1);
        lua.set(-2, name);
    }
}

fn read_through_proxy(lua: &mut Lua) -> i32 {
    unwrap_proxy(lua, 1);
    lua.delegate()
}

fn refuse_proxy(lua: &mut Lua) -> i32 {
    if unwrap_proxy(lua, 1) {
        lua.push(READ_ONLY);
        lua.raise();
    }
    lua.delegate()
}

fn limit_pattern(lua: &mut Lua) -> i32 {
    let pattern = lua.string(2).unwrap_or_default();
    if pattern.len() > MAX_PATTERN_OPERATORS
        && pattern.iter().filter(|byte| PATTERN_OPERATORS.contains(byte)).count()
            > MAX_PATTERN_OPERATORS
    {
        lua.fail("pattern too complex");
    }
    lua.delegate()
}

/// `string.rep("", 2e9)` would loop inside C, where SCRIPT KILL cannot stop it and no memory runs out.
fn string_rep(lua: &mut Lua) -> i32 {
    if lua.check_text(1).is_empty() {
        lua.check_integer(2);
        lua.push("");
        return 1;
    }
    lua.delegate()
}

fn collect_garbage(lua: &mut Lua) -> i32 {
    if matches!(lua.string(1), Some([b's', b'e', b't', ..] | [b's', b't', b'o', b'p', ..])) {
        lua.context().run.tuned_collector.set(true);
    }
    lua.delegate()
}

fn missing_global(lua: &mut Lua) -> i32 {
    let Some(name) = lua.text(2) else {
        lua.fail("Second argument to luaProtectedTableError must be a string or number")
    };
    lua.start_text();
    lua.append(b"Script attempted to access nonexistent global variable '");
    lua.append(name);
    lua.append(b"'");
    lua.fail_with_text()
}

fn pairs(lua: &mut Lua) -> i32 {
    lua.check_table(1);
    lua.push_copy(upvalue(1));
    lua.push_copy(1);
    lua.push_nil();
    3
}

/// Lua's own `unpack` counts the range in an `int`, which overflows (CVE-2025-46817).
fn unpack(lua: &mut Lua) -> i32 {
    lua.check_table(1);
    let first = lua.optional_integer(2, 1) as i32;
    let last = lua.optional_integer(3, lua.length(1) as i64) as i32;
    let count = (i64::from(last) - i64::from(first) + 1).max(0);
    if !i32::try_from(count).is_ok_and(|count| lua.reserve(count)) {
        lua.fail("too many results to unpack");
    }
    for position in first..=last {
        lua.get_item(1, position);
    }
    count as i32
}

/// `pcall` returns the text of an error table, as scripts written before Redis 7 expect.
fn pcall(lua: &mut Lua) -> i32 {
    lua.set_top(lua.top().max(1));
    let succeeded = lua.try_call(lua.top() - 1, -1, 0);
    if !succeeded && lua.kind(1) == Kind::Table {
        if matches!(lua.get(1, "err"), Kind::String | Kind::Number) {
            lua.replace(1);
        }
        lua.set_top(1);
    }
    if !lua.reserve(1) {
        lua.fail("stack overflow");
    }
    lua.push_bool(succeeded);
    lua.insert(1);
    lua.top()
}

/// Skips the handler once the script is killed. Lua would run it with hooks off, so an endless loop in
/// it could not be stopped.
fn xpcall(lua: &mut Lua) -> i32 {
    lua.check_any(2);
    lua.set_top(2);
    let unless_killed = native!(|lua| {
        if !lua.context().run.killed.get() {
            lua.push_copy(upvalue(1));
            lua.insert(1);
            lua.call(1, 1);
        }
        1
    });
    lua.push_native(unless_killed, 1);
    lua.insert(1);
    let succeeded = lua.try_call(0, -1, 1);
    if !lua.reserve(1) {
        lua.fail("stack overflow");
    }
    lua.push_bool(succeeded);
    lua.replace(1);
    lua.top()
}

fn loadstring(lua: &mut Lua) -> i32 {
    let source = lua.check_text(1);
    let name = if lua.kind(2) == Kind::Nil { source } else { lua.check_text(2) };
    load_result(lua, lua.compile(source, name))
}

/// `load` reads all the pieces first, so that no script runs while the parser does.
fn load(lua: &mut Lua) -> i32 {
    let name = if lua.kind(2) == Kind::Nil { b"=(load)" } else { lua.check_and_pin_text(2) };
    lua.check_function(1);
    lua.set_top(2);
    lua.new_table(0, 0);
    let mut pieces = 0;
    loop {
        lua.push_copy(1);
        if !lua.try_call(0, 1, 0) {
            return load_result(lua, false);
        }
        match lua.text(-1) {
            Some([_, ..]) => pieces += 1,
            None if lua.kind(-1) != Kind::Nil => {
                lua.push_position();
                lua.push("reader function must return a string");
                lua.concat();
                return load_result(lua, false);
            }
            _ => break,
        }
        lua.set_item(3, pieces);
    }
    lua.start_text();
    for piece in 1..=pieces {
        lua.get_item(3, piece);
        lua.append(lua.check_text(-1));
        lua.pop(1);
    }
    lua.push_text();
    load_result(lua, lua.compile(lua.check_text(-1), name))
}

fn load_result(lua: &mut Lua, compiled: bool) -> i32 {
    if compiled {
        return 1;
    }
    lua.push_nil();
    lua.insert(-2);
    2
}
