//! The top level of a PTX text.

use crate::scanner::{Result, Scanner, Span};
use crate::{Linkage, StateSpace, Statements, Variable};

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// `.version`, major and minor.
    pub version: (u32, u32),
    /// The words of `.target`.
    pub target: Vec<Span>,
    pub address_size: Option<u32>,
    /// Where the last of those three directives ends.
    pub header_end: u32,
    /// Prototypes and definitions, in order.
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    /// Each `.alias`, and the function that it stands for.
    pub aliases: Vec<(Span, Span)>,
    /// Each `.file`'s number, and its name with the escapes still in.
    pub files: Vec<(u32, Span)>,
    pub sections: Vec<Section>,
}

/// An `.entry` or a `.func`.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Span,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    /// What is between the parentheses around the parameters, if there are any.
    pub parameter_list: Option<Span>,
    pub tuning: Vec<Tuning>,
    /// What is between the braces. A prototype has none.
    pub body: Option<Span>,
    pub span: Span,
}

/// A directive between a function's parameters and its body, such as `.maxntid 256, 1, 1`.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// With its dot.
    pub name: Span,
    pub values: Vec<u32>,
}

/// A `.section` of debugging data.
#[derive(Clone, Copy, Debug)]
pub struct Section {
    pub name: Span,
    pub body: Span,
}

impl Module {
    /// The text may end in NUL bytes, as it does in a fatbin.
    pub fn parse(text: &str) -> Result<Self> {
        let mut scanner = Scanner::new(text, Span { start: 0, end: u32::MAX });
        if u32::try_from(text.len()).is_err() {
            return Err(scanner.error("the text is longer than 4 GiB"));
        }
        if scanner.clone().directive() != Some("version") {
            return Err(scanner.error("expected `.version`"));
        }
        let mut module = Self::default();
        while scanner.peek() != 0 {
            if !scanner.eat(b';') {
                module.read_item(&mut scanner)?;
            }
        }
        Ok(module)
    }

    fn read_item(&mut self, scanner: &mut Scanner) -> Result<()> {
        let start = scanner.mark();
        let mut linkage = Linkage::Internal;
        let directive = loop {
            let directive = scanner.directive().ok_or_else(|| scanner.error("expected a directive"))?;
            match Linkage::named(directive) {
                Some(named) => linkage = named,
                None => break directive,
            }
        };
        match directive {
            "version" => {
                let parts = scanner.numeral().split_once('.');
                let version = parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
                self.version = version.ok_or_else(|| scanner.error("expected a version"))?;
            }
            "target" => self.target = scanner.list(Scanner::name)?,
            "address_size" => self.address_size = Some(scanner.unsigned()?),
            "entry" | "func" => self.functions.push(scanner.function(start, linkage, directive == "entry")?),
            "file" => {
                self.files.push((scanner.unsigned()?, scanner.string()?));
                scanner.skip_line();
            }
            "section" => {
                let start = scanner.mark();
                scanner.eat(b'.');
                scanner.name()?;
                self.sections.push(Section { name: scanner.since(start), body: scanner.braces()? });
            }
            "alias" => {
                let alias = scanner.name()?;
                scanner.expect(b',')?;
                self.aliases.push((alias, scanner.name()?));
            }
            "pragma" => drop(scanner.rest_of_statement()?),
            "loc" => scanner.skip_line(),
            _ => match StateSpace::named(directive) {
                Some(space) => self.variables.extend(scanner.variables(linkage, space)?),
                None => return Err(scanner.error(format!("`.{directive}` is no directive"))),
            },
        }
        if matches!(directive, "version" | "target" | "address_size") {
            self.header_end = scanner.since(start).end;
        }
        Ok(())
    }

    /// The number in `.target sm_NN`.
    pub fn architecture(&self, text: &str) -> Option<u32> {
        let digits = self.target.iter().find_map(|&word| text[word].strip_prefix("sm_"))?;
        digits.trim_end_matches(char::is_alphabetic).parse().ok()
    }

    /// The name that `.file` gives this number.
    pub fn file(&self, text: &str, number: u32) -> Option<String> {
        let &(_, name) = self.files.iter().find(|&&(declared, _)| declared == number)?;
        let mut plain = Vec::new();
        let mut rest = text[name].as_bytes();
        while let [first, after @ ..] = rest {
            let (byte, after) = match (first, after) {
                (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..]) => {
                    ((a & 7) << 6 | (b & 7) << 3 | c & 7, after)
                }
                (b'\\', [escaped, after @ ..]) => (*escaped, after),
                _ => (*first, after),
            };
            plain.push(byte);
            rest = after;
        }
        Some(String::from_utf8_lossy(&plain).into_owned())
    }

    /// The string that starts `offset` bytes after a label in `.debug_str`, or after that section's own name.
    pub fn string(&self, text: &str, label: &str, offset: u32) -> Option<String> {
        let section = self.sections.iter().find(|section| &text[section.name] == ".debug_str")?;
        let mut body = section.body;
        if label != ".debug_str" {
            body.start += (text[body].find(&format!("{label}:"))? + label.len() + 1) as u32;
        }
        let mut scanner = Scanner::new(text, body);
        let (mut skipped, mut bytes) = (0, Vec::new());
        loop {
            if scanner.directive().is_none() {
                scanner.name().ok()?;
                scanner.expect(b':').ok()?;
                continue;
            }
            for byte in scanner.list(Scanner::unsigned::<u8>).ok()? {
                match byte {
                    _ if skipped < offset => skipped += 1,
                    0 => return Some(String::from_utf8_lossy(&bytes).into_owned()),
                    _ => bytes.push(byte),
                }
            }
        }
    }
}

impl Function {
    pub fn statements<'a>(&self, text: &'a str) -> Statements<'a> {
        Statements(self.body.map(|body| Scanner::new(text, body)))
    }

    /// The values of the directive that is spelled `name`, dot included.
    pub fn tuning(&self, text: &str, name: &str) -> Option<&[u32]> {
        self.tuning.iter().find(|tuning| &text[tuning.name] == name).map(|tuning| &tuning.values[..])
    }
}

impl Scanner<'_> {
    fn function(&mut self, start: u32, linkage: Linkage, is_kernel: bool) -> Result<Function> {
        if self.attempt(|scanner| scanner.directive().filter(|&word| word == "attribute")).is_some() {
            self.attributes()?;
        }
        let (results, _) = self.parameters()?;
        let name = self.name()?;
        let (parameters, parameter_list) = self.parameters()?;
        let mut tuning = Vec::new();
        let body = loop {
            let start = self.mark();
            match self.attempt(|scanner| scanner.directive().filter(|word| is_tuning(word))) {
                Some("pragma") => drop(self.rest_of_statement()?),
                Some(_) => {
                    let name = self.since(start);
                    let values = if self.peek().is_ascii_digit() { self.list(Self::unsigned)? } else { Vec::new() };
                    tuning.push(Tuning { name, values });
                }
                None if self.peek() == b'{' => break Some(self.braces()?),
                None => {
                    self.eat(b';');
                    break None;
                }
            }
        };
        let span = self.since(start);
        Ok(Function { name, linkage, is_kernel, results, parameters, parameter_list, tuning, body, span })
    }

    fn parameters(&mut self) -> Result<(Vec<Variable>, Option<Span>)> {
        if !self.eat(b'(') {
            return Ok((Vec::new(), None));
        }
        let start = self.mark();
        let parameter = |scanner: &mut Self| match scanner.directive().and_then(StateSpace::named) {
            Some(space) => scanner.variable(Linkage::Internal, space),
            None => Err(scanner.error("expected `.param` or `.reg`")),
        };
        let parameters = if self.peek() == b')' { Vec::new() } else { self.list(parameter)? };
        let span = self.since(start);
        self.expect(b')')?;
        Ok((parameters, Some(span)))
    }
}

/// A prototype need not end in a semicolon, so a directive after the parameters may start the next item.
fn is_tuning(directive: &str) -> bool {
    Linkage::named(directive).is_none()
        && StateSpace::named(directive).is_none()
        && !matches!(directive, "entry" | "func" | "file" | "section" | "alias")
}

/// A file's name as a string of PTX, which [`Module::file`] reads back.
pub fn quoted(name: &str) -> String {
    let plain = |byte: u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte);
    let spelt = |byte| if plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:03o}") };
    format!("\"{}\"", String::from_iter(name.bytes().map(spelt)))
}
