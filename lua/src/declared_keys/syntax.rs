//! Lua 5.1's grammar, as one pass of the proof walks it.
//!
//! Invariant: names resolve as Lua resolves them, and the values of every expression are either
//! handed on or made to escape. Precedence is ignored, so the result of any operator is unknown.

use super::{List, Proof, Value, Values, require};
use crate::tokens::Token::{self, Name, Symbol};

const MAX_NESTING: usize = 64;
/// Bounds the cost of resolving a name.
const MAX_LOCALS: usize = 256;
/// The variable behind `self` and `arg`, which Lua declares by itself.
const IMPLICIT: usize = usize::MAX;

/// An expression that starts with a name or a parenthesis.
enum Place<'a> {
    Variable(&'a [u8]),
    Field(Values<'a>, Option<&'a [u8]>),
    Results(List<'a>),
}

impl<'a> Proof<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens.get(self.at).copied().unwrap_or(Name(b"end"))
    }

    fn next(&mut self) -> Option<Token<'a>> {
        self.at += 1;
        self.tokens.get(self.at - 1).copied()
    }

    fn accept(&mut self, word: &str) -> bool {
        let is_next = matches!(self.tokens.get(self.at), Some(Name(it) | Symbol(it)) if *it == word.as_bytes());
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, word: &str) -> Option<()> {
        require(self.accept(word))
    }

    /// A name, with its position.
    fn name(&mut self) -> Option<(&'a [u8], usize)> {
        let Name(name) = self.next()? else { return None };
        Some((name, self.at - 1))
    }

    fn names(&mut self) -> Option<Vec<(&'a [u8], usize)>> {
        let mut names = vec![self.name()?];
        while self.accept(",") {
            names.push(self.name()?);
        }
        Some(names)
    }

    fn declare(&mut self, (name, variable): (&'a [u8], usize), values: &Values<'a>) -> Option<()> {
        self.scope.push((name, variable));
        require(self.scope.len() <= MAX_LOCALS)?;
        self.assign(variable, values)
    }

    /// Runs `parse` one level deeper, and forgets the variables that it declares.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = self.scope.len();
        self.depth += 1;
        require(self.depth <= MAX_NESTING)?;
        let result = parse(self);
        self.depth -= 1;
        self.scope.truncate(outer);
        result
    }

    pub(super) fn block(&mut self) -> Option<()> {
        self.nested(Self::statements)
    }

    fn ends_block(&self) -> bool {
        matches!(self.peek(), Name(b"end" | b"else" | b"elseif" | b"until"))
    }

    fn statements(&mut self) -> Option<()> {
        while !self.ends_block() {
            self.statement()?;
        }
        Some(())
    }

    fn statement(&mut self) -> Option<()> {
        match self.next()? {
            Symbol(b";") | Name(b"break") => Some(()),
            Name(b"do") => self.block().and_then(|()| self.expect("end")),
            // The `do` that follows is read as a statement.
            Name(b"while") => self.expression().map(drop),
            Name(b"repeat") => self.nested(|this| {
                this.statements()?;
                this.expect("until")?;
                this.expression().map(drop)
            }),
            Name(b"if") => self.branches(),
            Name(b"for") => self.nested(Self::for_loop),
            Name(b"local") => self.locals(),
            Name(b"function") => self.named_function(),
            Name(b"return") if self.ends_block() || self.peek() == Symbol(b";") => Some(()),
            Name(b"return") => self.list().and_then(|list| self.escape_from(&list, 0)),
            _ => {
                self.at -= 1;
                self.call_or_assignment()
            }
        }
    }

    fn branches(&mut self) -> Option<()> {
        loop {
            self.expression()?;
            self.expect("then")?;
            self.block()?;
            if !self.accept("elseif") {
                break;
            }
        }
        if self.accept("else") {
            self.block()?;
        }
        self.expect("end")
    }

    fn for_loop(&mut self) -> Option<()> {
        let names = self.names()?;
        require(self.accept("=") || self.accept("in"))?;
        let list = self.list()?;
        let visits_keys =
            list.first.is_empty() && list.rest.iter().all(|it| *it == Value::KeyIterator);
        if !visits_keys {
            self.escape_from(&list, 0)?;
        }
        for (index, name) in names.into_iter().enumerate() {
            let value = if visits_keys && index == 1 { Value::Key } else { Value::Other };
            self.declare(name, &[value].into())?;
        }
        self.expect("do")?;
        self.block()?;
        self.expect("end")
    }

    fn locals(&mut self) -> Option<()> {
        if self.accept("function") {
            let name = self.name()?;
            self.declare(name, &Values::new())?;
            let function = self.function(false)?;
            return self.assign(name.1, &function);
        }
        let names = self.names()?;
        let list = if self.accept("=") { self.list()? } else { List::default() };
        names.into_iter().enumerate().try_for_each(|(at, name)| self.declare(name, list.at(at)))
    }

    fn named_function(&mut self) -> Option<()> {
        let (mut place, mut is_method) = (Place::Variable(self.name()?.0), false);
        while let Symbol(separator @ (b"." | b":")) = self.peek() {
            self.at += 1;
            is_method = separator == b":";
            place = Place::Field(self.value_at(place)?, Some(self.name()?.0));
        }
        let function = self.function(is_method)?;
        self.store(place, &function)
    }

    fn call_or_assignment(&mut self) -> Option<()> {
        let mut places = vec![self.place()?];
        if let Place::Results(_) = places[0] {
            return Some(());
        }
        while self.accept(",") {
            places.push(self.place()?);
        }
        self.expect("=")?;
        let list = self.list()?;
        places.into_iter().enumerate().try_for_each(|(at, place)| self.store(place, list.at(at)))
    }

    fn store(&mut self, place: Place<'a>, values: &Values<'a>) -> Option<()> {
        match place {
            Place::Variable(name) => {
                let variable = self.local(name)?;
                self.assign(variable, values)?;
                self.check_lifetime(variable)
            }
            Place::Field(tables, _) => self.escape(&tables).and_then(|()| self.escape(values)),
            Place::Results(_) => None,
        }
    }

    /// A function, from its parameter list on.
    fn function(&mut self, is_method: bool) -> Option<Values<'a>> {
        let function = self.at;
        let outer = std::mem::replace(&mut self.upvalues, self.scope.len());
        self.nested(|this| {
            let mut parameters = Vec::new();
            if is_method {
                this.declare((b"self", IMPLICIT), &[Value::Other].into())?;
            }
            this.expect("(")?;
            while !this.accept(")") {
                if this.accept("...") {
                    this.declare((b"arg", IMPLICIT), &[Value::Other].into())?;
                } else if !this.accept(",") {
                    let name = this.name()?;
                    this.declare(name, &Values::new())?;
                    parameters.push(name.1);
                }
            }
            this.parameters.insert(function, parameters);
            this.statements()?;
            this.expect("end")
        })?;
        self.upvalues = outer;
        Some([Value::Function(function)].into())
    }

    fn list(&mut self) -> Option<List<'a>> {
        let mut first = Vec::new();
        loop {
            let mut last = self.expression()?;
            if !self.accept(",") {
                first.append(&mut last.first);
                return Some(List { first, rest: last.rest });
            }
            first.push(last.at(0).clone());
        }
    }

    fn expression(&mut self) -> Option<List<'a>> {
        self.nested(|this| {
            let mut is_bare = true;
            loop {
                let mut is_measured = false;
                while let operator @ (Name(b"not") | Symbol(b"-" | b"#")) = this.peek() {
                    this.at += 1;
                    is_bare = false;
                    is_measured = operator == Symbol(b"#");
                }
                let operand = this.operand()?;
                let operator = this.peek();
                let is_last = !is_binary(operator);
                if is_bare && is_last {
                    return Some(operand);
                }
                // `^` binds tighter than `#`, and would pass the table to a metamethod.
                if !is_measured || operator == Symbol(b"^") {
                    this.escape(operand.at(0))?;
                }
                if is_last {
                    return Some(List::of(Value::Other));
                }
                this.at += 1;
                is_bare = false;
            }
        })
    }

    fn operand(&mut self) -> Option<List<'a>> {
        Some(match self.next()? {
            Name(b"nil" | b"true" | b"false") => List::single(Values::new()),
            Token::Number => List::of(Value::Other),
            Token::String(text) => List::of(Value::Text(text)),
            Symbol(b"...") => List::any_number_of([Value::Other].into()),
            Symbol(b"{") => self.table(false)?,
            Name(b"function") => List::single(self.function(false)?),
            _ => {
                self.at -= 1;
                match self.place()? {
                    Place::Results(results) => results,
                    place => List::single(self.value_at(place)?),
                }
            }
        })
    }

    fn escaping_expression(&mut self) -> Option<()> {
        let list = self.expression()?;
        self.escape_from(&list, 0)
    }

    /// A table constructor, after its brace. One that `is_registration` goes only to
    /// `redis.register_function`.
    fn table(&mut self, is_registration: bool) -> Option<List<'a>> {
        while !self.accept("}") {
            if self.accept("[") {
                self.escaping_expression()?;
                self.expect("]")?;
                self.expect("=")?;
            } else if self.tokens.get(self.at + 1) == Some(&Symbol(b"=")) {
                self.at += 2;
            }
            if is_registration {
                let list = self.expression()?;
                list.from(0).try_for_each(|values| self.register(values))?;
            } else {
                self.escaping_expression()?;
            }
            require(self.accept(",") || self.accept(";") || self.peek() == Symbol(b"}"))?;
        }
        Some(List::of(Value::Other))
    }

    fn value_at(&mut self, place: Place<'a>) -> Option<Values<'a>> {
        match place {
            Place::Variable(name) => self.read(name),
            Place::Field(tables, name) => self.index(&tables, name),
            Place::Results(results) => Some(results.at(0).clone()),
        }
    }

    fn place(&mut self) -> Option<Place<'a>> {
        let mut place = if self.accept("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            Place::Results(List::single(inner.at(0).clone()))
        } else {
            Place::Variable(self.name()?.0)
        };
        while let Symbol(b"." | b"[" | b":" | b"(" | b"{") | Token::String(_) = self.peek() {
            let mut values = self.value_at(place)?;
            place = if self.accept(".") {
                Place::Field(values, Some(self.name()?.0))
            } else if self.accept("[") {
                self.escaping_expression()?;
                self.expect("]")?;
                Place::Field(values, None)
            } else {
                if self.accept(":") {
                    self.name()?;
                    self.escape(&values)?;
                    values = [Value::Other].into();
                }
                let arguments = self.arguments(values == [Value::Register].into())?;
                Place::Results(self.call(&values, &arguments)?)
            };
        }
        Some(place)
    }

    fn arguments(&mut self, is_registration: bool) -> Option<List<'a>> {
        match self.next()? {
            Token::String(text) => Some(List::of(Value::Text(text))),
            Symbol(b"{") => self.table(is_registration),
            Symbol(b"(") if is_registration && self.accept("{") => {
                self.table(true).filter(|_| self.accept(")"))
            }
            Symbol(b"(") if self.accept(")") => Some(List::default()),
            Symbol(b"(") => self.list().filter(|_| self.accept(")")),
            _ => None,
        }
    }
}

fn is_binary(token: Token<'_>) -> bool {
    matches!(
        token,
        Name(b"and" | b"or")
            | Symbol(b"+" | b"-" | b"*" | b"/" | b"%" | b"^" | b"..")
            | Symbol(b"==" | b"~=" | b"<" | b"<=" | b">" | b">=")
    )
}
