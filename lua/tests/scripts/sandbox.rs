use crate::*;

#[test]
fn shared_tables_are_read_only() {
    let mut lua = Fixture::new();
    for table in [
        "_G",
        "redis",
        "string",
        "cjson",
        "getmetatable(_G)",
        "getmetatable('')",
        "getmetatable('').__index",
        "select(2, pairs(math))",
        "rawget(_G, 'table')",
    ] {
        for write in ["t.x = 1", "rawset(t, 'x', 1)", "setmetatable(t, {})", "table.insert(t, 1)"] {
            lua.assert_fails(
                &format!("local t = {table} {write}"),
                "Attempt to modify a readonly table",
            );
        }
    }
    for name in ["getfenv", "setfenv", "newproxy", "dofile", "loadfile", "print", "io", "debug"] {
        lua.assert_fails(&format!("return {name}"), "nonexistent global variable");
    }
    assert_eq!(lua.eval("for name in pairs(os) do return name end"), "$5 clock");
}

#[test]
fn only_the_settings_of_cjson_reach_the_next_script() {
    let mut lua = Fixture::new();
    lua.eval(
        "cjson.encode_max_depth(1) redis.setresp(3) collectgarbage('setpause', 900) KEYS[2] = 1",
    );
    assert_eq!(
        lua.eval(
            "return {cjson.encode_max_depth(), false, collectgarbage('setpause', 200), #KEYS}"
        ),
        "*4 :1 $-1 :200 :1"
    );
}

#[test]
fn bytecode_is_refused() {
    let mut lua = Fixture::new();
    lua.assert_fails("\x1bLuaQ", "unexpected symbol");
    lua.assert_fails("assert(loadstring(string.dump(function() end)))", "unexpected symbol");
    lua.assert_fails("local s = string.dump(function() end) assert(load(function() local p = s s = nil return p end))", "unexpected symbol");
}

#[test]
fn a_chunk_name_survives_collection_during_parsing() {
    let source = "local pieces = {'error(', '\"x\"', ')'}
        local f = load(function()
            collectgarbage() collectgarbage()
            for i = 1, 100 do local reuse = 'ab' .. 10000 + i end
            return table.remove(pieces, 1)
        end)
        return select(2, pcall(f))";
    assert_eq!(Fixture::new().eval(source), "$11 (load):1: x");
}

#[test]
fn unpack_ranges_do_not_overflow() {
    let mut lua = Fixture::new();
    for range in ["-2^31, 2^31-1", "0, 2^31-1", "-2, 2^31-1"] {
        lua.assert_fails(&format!("return unpack({{}}, {range})"), "too many results to unpack");
    }
    assert_eq!(lua.eval("return select('#', unpack({}, 2^31-1, 2^31-1))"), ":1");
}

#[test]
fn a_long_bracket_cannot_overflow_the_lexer() {
    let source =
        "local s = '=' for i = 1, 26 do s = s .. s end assert(loadstring('return [' .. s .. '['))";
    Fixture::new().assert_fails(source, "longer than 64 MiB");
}

#[test]
fn memory_is_bounded_and_recovered() {
    let mut lua = Fixture { interpreter: Interpreter::new(4 << 20), ..Fixture::new() };
    for source in [
        "local t = {} for i = 1, 1e9 do t[i] = {} end",
        "local t = {} for i = 1, 40 do t = {t, t} end cjson.encode(t)",
    ] {
        lua.assert_fails(source, "not enough memory");
        assert_eq!(lua.eval("return #string.rep('a', 1e5)"), ":100000");
    }
}

#[test]
fn recursion_is_bounded() {
    let check = || {
        let mut lua = Fixture::new();
        for (source, message) in [
            ("local function f() return 1 + f() end f()", "stack overflow"),
            ("local function f() string.gsub('a', 'a', f) end f()", "stack overflow"),
            ("string.find(string.rep('a', 1e6), string.rep('a?', 1e6))", "pattern too complex"),
            ("cjson.decode_max_depth(1e9) cjson.decode(string.rep('[', 1e6))", "too many nested"),
            (
                "cjson.encode_max_depth(1e9) local t = {} t[1] = t cjson.encode(t)",
                "excessive nesting",
            ),
            (r"cmsgpack.unpack(string.rep('\145', 1e6))", "stack overflow"),
        ] {
            lua.assert_fails(source, message);
        }
        assert!(
            lua.eval("local t = {} t[1] = t return t").ends_with("*1 -ERR reached lua stack limit")
        );
    };
    std::thread::Builder::new()
        .stack_size(THREAD_STACK_BYTES)
        .spawn(check)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_kill_cannot_be_caught() {
    let mut lua = Fixture::new();
    lua.host.kill = true;
    for body in [
        "spin()",
        "while true do pcall(spin) end",
        "xpcall(spin, spin)",
        "coroutine.resume(coroutine.create(spin))",
    ] {
        lua.assert_fails(
            &format!("local function spin() while true do end end {body}"),
            "-ERR Script killed by user",
        );
    }
    lua.host.kill = false;
    assert_eq!(lua.eval("for i = 1, 1e6 do end return 1"), ":1");
}
