//! INFO keysizes is Redis's, after any commands.

use ostraca_test_support::{Client, Launch, at_1_and_4_workers};

/// A command whose result does not depend on chance or on the clock.
fn command(random: &mut fastrand::Rng) -> String {
    const COMMANDS: &str = "SET s? @,SET l? @,APPEND s? @,SETRANGE s? # x,SETBIT s? ### 1,INCR n?,\
        INCRBY n? ####,GETDEL s?,RPUSH l? *,LPOP l? #,LTRIM l? 1 #,LMOVE l? l? LEFT RIGHT,SADD t? *,\
        SREM t? *,SUNIONSTORE t? t? t?,SDIFFSTORE t? t? t?,ZADD z? * 1 x,ZADD z? # m# # m#,\
        ZPOPMIN z? #,ZUNIONSTORE z? 2 z? t?,HSET h? # @ # #,HDEL h? *,HPEXPIREAT h? 1 FIELDS 1 #,\
        XADD x? 0-* a b,DEL l? t?,RENAME s? h?,COPY t? z? REPLACE,MOVE l? 1,EXPIREAT z? 1,\
        SELECT 0,SELECT 1,SWAPDB 0 1";
    let template = random.choice(COMMANDS.split(',').collect::<Vec<_>>()).unwrap();
    let expand = |symbol| match symbol {
        '?' => random.u8(..6).to_string(),
        '#' => random.u8(1..30).to_string(),
        '@' => "v".repeat(1 << random.u8(..12)),
        '*' if !template.starts_with("XADD") => {
            Vec::from_iter((0..2 * random.u8(1..40)).map(|_| random.u8(..).to_string())).join(" ")
        }
        other => other.to_string(),
    };
    template.chars().map(expand).collect()
}

fn sizes(client: &mut Client) -> String {
    client.call("INFO keysizes").text()
}

#[test]
fn keysizes_equal_those_of_redis() {
    at_1_and_4_workers(|launch| {
        let (mut ours, redis) = (launch.start(), Launch::redis().start());
        let (mut clients, mut random) =
            ([ours.client(), redis.client()], fastrand::Rng::with_seed(1));
        for _ in 0..30 {
            let commands: Vec<_> = (0..100).map(|_| command(&mut random)).collect();
            let [ours, theirs] = clients.each_mut().map(|client| {
                client.pipeline(&commands);
                sizes(client)
            });
            assert_eq!(ours, theirs);
        }
        clients[0].ok("SAVE");
        ours.restart();
        assert_eq!(sizes(&mut ours.client()), sizes(&mut clients[1]));
        assert!(sizes(&mut clients[1]).lines().count() > 8);
        ours.client().ok("FLUSHALL");
        assert_eq!(sizes(&mut ours.client()), "# Keysizes\r\n");
    });
}
