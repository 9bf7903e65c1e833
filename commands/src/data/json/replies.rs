//! The forms in which a value is answered: JSON text, or RESP's own types.

use crate::prelude::*;
use ostraca_storage::json::{Node, Number, Printer, Style, View};
use std::cell::Cell;

/// A thread keeps a buffer of up to this size between replies.
const KEPT_BYTES: usize = 16 * 1024;
pub const RESP2_FORMAT: &str = "ERR FORMAT argument is not supported on RESP2";
pub const WRONG_FORMAT: &str = "ERR wrong reply format";

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Answers with what `print` writes, which is about as long as values that weigh `weight`.
pub fn text(reply: &mut Reply, style: Style<'_>, weight: usize, print: impl FnOnce(&mut Printer)) {
    let (mut buffer, budget) = (BUFFER.take(), reply.output_budget());
    buffer.reserve(weight.saturating_mul(2).min(budget));
    print(&mut Printer::new(&mut buffer, style, budget));
    reply.bulk(&buffer);
    if buffer.capacity() <= KEPT_BYTES {
        buffer.clear();
        BUFFER.set(buffer);
    }
}

pub fn value_text(reply: &mut Reply, style: Style<'_>, node: Node<'_>) {
    text(reply, style, node.weight(), |printer| printer.value(node));
}

pub fn number(reply: &mut Reply, number: Number) {
    match number {
        Number::Integer(number) => reply.integer(number),
        _ => reply.double(number.to_f64()),
    }
}

/// What follows FORMAT, besides the word for plain text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    /// EXPAND1: strings, arrays and objects stay JSON text.
    Scalars,
    All,
}

impl Expansion {
    /// `None` for `plain`, the command's word for text. RedisJSON takes these only in capitals.
    pub fn parse(word: &[u8], plain: &str) -> Result<Option<Self>, CommandError> {
        match word {
            b"EXPAND1" => Ok(Some(Self::Scalars)),
            b"EXPAND" => Ok(Some(Self::All)),
            _ if word == plain.as_bytes() => Ok(None),
            _ => Err(WRONG_FORMAT.into()),
        }
    }

    pub fn write(self, reply: &mut Reply, style: Style<'_>, node: Node<'_>) {
        match node.view() {
            _ if reply.is_full() => {}
            View::Null => reply.null(),
            View::Boolean(truth) => reply.boolean(truth),
            View::Number(value) => number(reply, value),
            _ if self == Self::Scalars => value_text(reply, style, node),
            View::String(string) => reply.bulk(string),
            View::Array => {
                reply.array(node.count());
                for (_, element) in node.children() {
                    self.write(reply, style, element);
                }
            }
            View::Object => {
                reply.map(node.count());
                for (name, value) in node.children() {
                    reply.bulk(name.bytes());
                    self.write(reply, style, value);
                }
            }
        }
    }
}

/// The form of JSON.RESP.
pub fn tagged(reply: &mut Reply, node: Node<'_>) {
    match node.view() {
        _ if reply.is_full() => {}
        View::Null => reply.null(),
        View::Boolean(truth) => reply.status(if truth { "true" } else { "false" }),
        View::Number(value) => number(reply, value),
        View::String(string) => reply.bulk(string),
        View::Array => {
            reply.array(1 + node.count());
            reply.status("[");
            for (_, element) in node.children() {
                tagged(reply, element);
            }
        }
        View::Object => {
            reply.array(1 + 2 * node.count());
            reply.status("{");
            for (name, value) in node.children() {
                reply.bulk(name.bytes());
                tagged(reply, value);
            }
        }
    }
}
