//! What a function's body is made of.

use crate::scanner::{Result, Scanner, Span};
use crate::{Linkage, Operand, StateSpace, Variable};

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub kind: StatementKind,
    /// From the guard or first word to the semicolon, inclusive.
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StatementKind {
    /// `{`, which starts a scope for names and labels.
    Open,
    Close,
    Label(Span),
    Variables(Vec<Variable>),
    Location(Location),
    Instruction(Instruction),
    /// `label: .branchtargets` or `label: .calltargets`.
    Targets {
        label: Span,
        targets: Vec<Span>,
    },
    /// `label: .callprototype`.
    Prototype {
        label: Span,
    },
    /// Any other directive, such as `.pragma`.
    Directive,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    /// With its modifiers: `ld.global.v2.f32`.
    pub opcode: Span,
    pub operands: Vec<Operand>,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: Span,
    pub negated: bool,
}

/// A `.loc`, which holds for the instructions after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub position: Position,
    /// For inlined code, the label and offset of the function's name: see [`Module::string`](crate::Module::string).
    pub function: Option<(Span, u32)>,
    /// For inlined code, the position of the call. The latest `.loc` with that position continues the chain.
    pub inlined_at: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// See [`Module::file`](crate::Module::file).
    pub file: u32,
    /// Zero for code that belongs to no line.
    pub line: u32,
    pub column: u32,
}

/// A body's statements in order. It ends after an error.
pub struct Statements<'a>(pub(crate) Option<Scanner<'a>>);

impl Iterator for Statements<'_> {
    type Item = Result<Statement>;

    fn next(&mut self) -> Option<Self::Item> {
        let scanner = self.0.as_mut()?;
        while scanner.eat(b';') {}
        let start = scanner.mark();
        if scanner.peek() == 0 {
            return None;
        }
        let statement = scanner.statement().map(|kind| Statement { kind, span: scanner.since(start) });
        if statement.is_err() {
            self.0 = None;
        }
        Some(statement)
    }
}

impl Scanner<'_> {
    fn statement(&mut self) -> Result<StatementKind> {
        match self.peek() {
            b'{' => self.expect(b'{').map(|()| StatementKind::Open),
            b'}' => self.expect(b'}').map(|()| StatementKind::Close),
            b'.' => self.body_directive(),
            b'@' => {
                self.advance(1);
                let guard = Guard { negated: self.eat(b'!'), predicate: self.name()? };
                let opcode = self.name()?;
                self.instruction(Some(guard), opcode)
            }
            _ => {
                let name = self.name()?;
                if self.eat(b':') { self.labelled(name) } else { self.instruction(None, name) }
            }
        }
    }

    fn instruction(&mut self, guard: Option<Guard>, mut opcode: Span) -> Result<StatementKind> {
        // Inline assembly sometimes puts blanks between modifiers.
        let modifier = |word: &&str| word.starts_with(|first: char| first.is_ascii_alphabetic());
        while self.attempt(|scanner| scanner.directive().filter(modifier)).is_some() {
            opcode = self.since(opcode.start);
        }
        let in_call = self.text[opcode].starts_with("call");
        let operands = if self.peek() == b';' { Vec::new() } else { self.list(|scanner| scanner.operand(in_call, 0))? };
        self.expect(b';')?;
        Ok(StatementKind::Instruction(Instruction { guard, opcode, operands }))
    }

    fn labelled(&mut self, label: Span) -> Result<StatementKind> {
        let labelled = |word: &&str| matches!(*word, "callprototype" | "branchtargets" | "calltargets");
        match self.attempt(|scanner| scanner.directive().filter(labelled)) {
            None => Ok(StatementKind::Label(label)),
            Some("callprototype") => self.rest_of_statement().map(|_| StatementKind::Prototype { label }),
            Some(_) => {
                let targets = self.list(Self::name)?;
                self.expect(b';')?;
                Ok(StatementKind::Targets { label, targets })
            }
        }
    }

    fn body_directive(&mut self) -> Result<StatementKind> {
        let mut directive = self.directive().unwrap_or_default();
        let linkage = Linkage::named(directive).inspect(|_| directive = self.directive().unwrap_or_default());
        if let Some(space) = StateSpace::named(directive) {
            return self.variables(linkage.unwrap_or_default(), space).map(StatementKind::Variables);
        }
        match directive {
            "loc" => return self.location().map(StatementKind::Location),
            "file" | "target" => self.skip_line(),
            _ => drop(self.rest_of_statement()?),
        }
        Ok(StatementKind::Directive)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.unsigned()?, line: self.unsigned()?, column: self.unsigned()? })
    }

    fn location(&mut self) -> Result<Location> {
        let mut location = Location { position: self.position()?, function: None, inlined_at: None };
        while self.eat(b',') {
            let attribute = self.name()?;
            match &self.text[attribute] {
                "inlined_at" => location.inlined_at = Some(self.position()?),
                "function_name" => {
                    let start = self.mark();
                    self.eat(b'.');
                    self.name()?;
                    let label = self.since(start);
                    location.function = Some((label, if self.eat(b'+') { self.unsigned()? } else { 0 }));
                }
                other => return Err(self.error(format!("`{other}` is no attribute of `.loc`"))),
            }
        }
        Ok(location)
    }
}
