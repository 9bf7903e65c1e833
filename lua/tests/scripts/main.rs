//! Scripts and functions against a mock host.

mod declared_keys;
mod functions;
mod replies;
mod sandbox;

use ostraca_lua::*;

/// ECHO returns its argument, and RAW answers with its argument as the whole reply.
#[derive(Default)]
struct Mock {
    reply: Vec<u8>,
    events: Vec<String>,
    kill: bool,
}

impl Host for Mock {
    fn call(&mut self, args: &[&[u8]], _: Resp) -> &[u8] {
        self.reply = match args {
            [b"echo", text] => [format!("${}\r\n", text.len()).as_bytes(), text, b"\r\n"].concat(),
            [b"raw", reply] => reply.to_vec(),
            _ => b"-ERR Unknown Redis command called from script\r\n".to_vec(),
        };
        &self.reply
    }

    fn acl_check_cmd(&mut self, args: &[&[u8]]) -> AclVerdict {
        if args[0] == b"get" { AclVerdict::Allowed } else { AclVerdict::Denied }
    }

    fn set_repl(&mut self, to_aof: bool, to_replicas: bool) {
        self.events.push(format!("repl {to_aof} {to_replicas}"));
    }

    fn log(&mut self, level: LogLevel, message: &[u8]) {
        self.events.push(format!("{level:?} {}", message.escape_ascii()));
    }

    fn interrupted(&mut self) -> bool {
        self.kill
    }
}

const CALL: Call = Call { keys: &[b"key"], args: &[b"arg"], resp: Resp::Two, budget: 1 << 20 };

fn script(source: &str) -> Script {
    let command_keys = |name: &[u8]| match name {
        b"time" => CommandKeys::None,
        b"del" => CommandKeys::All,
        b"rename" => CommandKeys::Other,
        _ => CommandKeys::First,
    };
    Script::new(source.as_bytes(), command_keys).unwrap()
}

struct Fixture {
    interpreter: Interpreter,
    host: Mock,
    call: Call<'static>,
}

impl Fixture {
    fn new() -> Self {
        Self {
            interpreter: Interpreter::new(DEFAULT_MEMORY_LIMIT),
            host: Mock::default(),
            call: CALL,
        }
    }

    /// The reply, with spaces for line ends and `SHA` for the script's digest.
    fn eval(&mut self, source: &str) -> String {
        let (script, mut out) = (script(source), Vec::new());
        self.interpreter.run(&script, &self.call, &mut self.host, &mut out);
        flatten(&out).replace(str::from_utf8(script.sha()).unwrap(), "SHA")
    }

    #[track_caller]
    fn assert_fails(&mut self, source: &str, message: &str) {
        let reply = self.eval(source);
        assert!(reply.starts_with('-') && reply.contains(message), "{source}: {reply}");
    }
}

fn flatten(reply: &[u8]) -> String {
    String::from_utf8_lossy(reply).replace("\r\n", " ").trim_end().to_owned()
}
