//! Reads a declaration's syntax line as a tree of arguments.
//!
//! `[a]` is optional, `<a | b>` a choice, and a word without small letters a token. `a [a ...]` and
//! `[a ...]` repeat. A token before a value or a choice introduces it.

#[derive(Clone, Debug, PartialEq)]
pub enum Shape<'a> {
    /// Nothing but its token.
    Token,
    Value(&'a str),
    Block(Vec<Argument<'a>>),
    OneOf(Vec<Argument<'a>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Argument<'a> {
    pub shape: Shape<'a>,
    pub token: Option<&'a str>,
    pub is_optional: bool,
    pub is_repeated: bool,
    /// Each repeat has the token again.
    pub repeats_token: bool,
}

impl<'a> Argument<'a> {
    fn new(shape: Shape<'a>, token: Option<&'a str>) -> Self {
        Self { shape, token, is_optional: false, is_repeated: false, repeats_token: false }
    }

    fn of(mut parts: Vec<Self>, shape: fn(Vec<Self>) -> Shape<'a>) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { Self::new(shape(parts), None) }
    }

    fn repeated(self) -> Self {
        Self { is_repeated: true, repeats_token: self.token.is_some(), ..self }
    }

    pub fn name(&self) -> String {
        match &self.shape {
            Shape::Value(name) => (*name).into(),
            Shape::Token => self.token.unwrap_or_default().to_lowercase(),
            Shape::Block(parts) | Shape::OneOf(parts) => {
                parts.iter().map(Self::name).collect::<Vec<_>>().join("-")
            }
        }
    }
}

pub fn parse(mut syntax: &str) -> Vec<Argument<'_>> {
    match choice(&mut syntax) {
        Argument {
            shape: Shape::Block(parts),
            token: None,
            is_optional: false,
            is_repeated: false,
            ..
        } => parts,
        only => vec![only],
    }
}

fn next_word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let end = text.find([' ', '[', ']', '<', '>', '|']).map_or(text.len(), |end| end.max(1));
    *rest = &text[end..];
    &text[..end]
}

/// Reads up to and including a closing bracket, or to the end.
fn choice<'a>(rest: &mut &'a str) -> Argument<'a> {
    let (mut alternatives, mut parts, mut is_repeated) = (Vec::new(), Vec::new(), false);
    loop {
        match next_word(rest) {
            "[" => {
                let inner = choice(rest);
                add_optional(&mut parts, inner);
            }
            "<" => parts.push(choice(rest)),
            "..." if rest.starts_with(']') => is_repeated = true,
            "..." => {
                let last = parts.pop();
                parts.extend(last.map(Argument::repeated));
            }
            word @ ("|" | "]" | ">" | "") => {
                alternatives.push(sequence(std::mem::take(&mut parts)));
                if word != "|" {
                    let whole = Argument::of(alternatives, Shape::OneOf);
                    return if is_repeated { whole.repeated() } else { whole };
                }
            }
            word if word.contains(char::is_lowercase) => {
                parts.push(Argument::new(Shape::Value(word), None));
            }
            word => parts.push(Argument::new(Shape::Token, Some(word.trim_matches('"')))),
        }
    }
}

/// An optional repeat of what came just before it only marks that as repeated.
fn add_optional<'a>(parts: &mut Vec<Argument<'a>>, inner: Argument<'a>) {
    let repeats = |start: &usize| sequence(parts[*start..].to_vec()).repeated() == inner;
    let start = (0..parts.len()).find(repeats);
    parts.truncate(start.unwrap_or(parts.len()));
    parts.push(Argument { is_optional: start.is_none(), ..inner });
}

fn sequence(parts: Vec<Argument<'_>>) -> Argument<'_> {
    let mut joined: Vec<Argument<'_>> = Vec::new();
    for mut part in parts {
        let is_bare = part.token.is_none() && !part.is_optional;
        let introduces = |it: &mut Argument<'_>| it.shape == Shape::Token && !it.is_optional;
        if is_bare && let Some(before) = joined.pop_if(introduces) {
            part.token = before.token;
        }
        joined.push(part);
    }
    Argument::of(joined, Shape::Block)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(parts: &[Argument<'_>], between: &str) -> String {
        let one = |part: &Argument<'_>| {
            let body = match &part.shape {
                Shape::Token => String::new(),
                Shape::Value(name) => (*name).into(),
                Shape::Block(parts) => format!("({})", outline(parts, " ")),
                Shape::OneOf(parts) => format!("({})", outline(parts, "|")),
            };
            let marks =
                [(part.is_repeated, "+"), (part.repeats_token, "+"), (part.is_optional, "?")];
            let marks: String = marks.iter().filter(|mark| mark.0).map(|mark| mark.1).collect();
            format!("{}{body}{marks}", part.token.unwrap_or_default())
        };
        parts.iter().map(one).collect::<Vec<_>>().join(between)
    }

    #[test]
    fn each_notation_gives_its_tree() {
        for (syntax, tree) in [
            ("", ""),
            ("key value [key value ...]", "(key value)+"),
            ("key [NX | EX seconds] [GET]", "key (NX|EXseconds)? GET?"),
            ("[WEIGHTS weight [weight ...]] [GET pattern ...]", "WEIGHTSweight+? GETpattern++?"),
            ("[AGGREGATE <SUM | MIN>] [arg ...]", "AGGREGATE(SUM|MIN)? arg+?"),
            ("[GET at | SET at ...]", "(GETat|SETat)+?"),
            ("[LIMIT offset count]", "(LIMIToffset count)?"),
        ] {
            assert_eq!(outline(&parse(syntax), " "), tree);
        }
    }
}
