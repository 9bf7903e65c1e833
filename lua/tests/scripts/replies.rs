use crate::*;

#[test]
fn scripts_answer_as_in_redis() {
    let mut lua = Fixture::new();
    for (source, reply) in [
        (
            "return {KEYS[1], ARGV[1], -7.9, true, false, {ok='a'}, nil, 1}",
            "*6 $3 key $3 arg :-7 :1 $-1 +a",
        ),
        (
            "return {redis.call('echo', 1e15), redis.call('echo', 0.1)}",
            "*2 $16 1000000000000000 $3 0.1",
        ),
        ("error('x')", "-ERR user_script:1: x script: SHA, on @user_script:1."),
        (
            "#!lua\nredis.call('no')",
            "-ERR Unknown Redis command called from script script: SHA, on @user_script:2.",
        ),
        ("return {pcall(error, {err='a'})}", "*2 $-1 $1 a"),
        ("return redis.error_reply('x')", "-ERR x"),
        (
            "return +",
            "-ERR Error compiling script (new function): user_script:1: unexpected symbol near '+'",
        ),
        ("math.randomseed(1) return {math.random(1000), math.random(1000)}", "*2 :42 :455"),
        (
            "return {struct.size('zi'), (struct.unpack('L', struct.pack('L', 1e300))), (pcall())}",
            "*3 :4 :0 $-1",
        ),
        ("return redis.sha1hex('')", "$40 da39a3ee5e6b4b0d3255bfef95601890afd80709"),
        (
            r#"return cjson.encode(cjson.decode('[1,null,{"a":"\\ud83d\\ude00/"},1e15]'))"#,
            r#"$29 [1,null,{"a":"😀\/"},1e+15]"#,
        ),
        (
            "return {cmsgpack.unpack(cmsgpack.pack('x', -300, {1, 2^40}))}",
            "*3 $1 x :-300 *2 :1 :1099511627776",
        ),
        ("return {struct.unpack('>hBc0', struct.pack('>hBc0', -2, 2, 'ab'))}", "*3 :-2 $2 ab :6"),
        ("return {bit.tohex(65535, -2^31), bit.arshift(-8, 1)}", "*2 $8 0000FFFF :-4"),
    ] {
        assert_eq!(lua.eval(source), reply, "{source}");
    }
}

#[test]
fn resp3_types_pass_through_a_script() {
    let mut lua = Fixture::new();
    for (reply, in_resp2) in [
        ("%1 $1 a :1", "*2 $1 a :1"),
        ("~1 $1 a", "*1 $1 a"),
        (",1.5", "$3 1.5"),
        ("(12", "$2 12"),
        ("=5 txt:a", "$1 a"),
        ("#f", ":0"),
        ("_", "$-1"),
    ] {
        let source = format!(
            r"redis.setresp(3) return redis.call('raw', '{}\r\n')",
            reply.replace(' ', r"\r\n")
        );
        for (resp, expected) in [(Resp::Three, reply), (Resp::Two, in_resp2)] {
            lua.call.resp = resp;
            assert_eq!(lua.eval(&source), expected);
        }
    }
    assert_eq!(lua.eval(r"return redis.call('raw', '|1\r\n+a\r\n+b\r\n:7\r\n')"), ":7");
}

#[test]
fn the_host_hears_logs_and_propagation_choices() {
    let mut lua = Fixture::new();
    let source = "redis.log(redis.LOG_NOTICE, 'a', 1) redis.set_repl(redis.REPL_AOF)
        return {redis.acl_check_cmd('get', 'k'), redis.acl_check_cmd('set', 'k')}";
    assert_eq!(lua.eval(source), "*2 :1 $-1");
    assert_eq!(lua.host.events, ["Notice a 1", "repl true false"]);
}

#[test]
fn the_outcome_names_errors_and_oversized_replies() {
    let mut lua = Fixture::new();
    for (source, outcome) in [
        ("redis.call('no')", Outcome::Error { counted: true }),
        ("return redis.pcall('no')", Outcome::Error { counted: true }),
        ("error('x')", Outcome::Error { counted: false }),
        ("local t = {} t[1] = t t[2] = t return t", Outcome::TooLarge),
    ] {
        let mut out = b"+earlier\r\n".to_vec();
        assert_eq!(lua.interpreter.run(&script(source), &CALL, &mut lua.host, &mut out), outcome);
        assert_eq!(out == b"+earlier\r\n", outcome == Outcome::TooLarge);
    }
}

#[test]
fn scripts_outlive_the_bounded_cache() {
    let mut lua = Fixture::new();
    for number in (0..10_000).chain(0..10) {
        assert_eq!(lua.eval(&format!("return {number}")), format!(":{number}"));
    }
    lua.eval("collectgarbage()");
    assert!(lua.interpreter.memory_used() < 1 << 20);
}

#[test]
fn a_number_becomes_the_text_that_printf_gives() {
    let source = "for _, n in ipairs{0, 1, 9, 10, -7, 1.5, 2^31, 1e14 - 1, 1e14, 2^53, 1/0} do \
        if n .. '' ~= string.format('%.14g', n) then return n end end return 'same'";
    assert_eq!(Fixture::new().eval(source), "$4 same");
}
