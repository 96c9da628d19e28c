//! The text of one function, and the registers and labels that the checks add to it.

#[derive(Default)]
pub struct Emitter {
    pub text: String,
    /// It prints an outline, whose registers must differ from its caller's.
    is_inner: bool,
    registers: [usize; FAMILIES.len()],
    labels: usize,
}

/// An argument of one of the runtime's functions: a number, or the fields of a struct. Each has its size in bits.
pub type Argument<'a> = &'a [(u32, &'a str)];

/// The letter of each family of registers, its bits and its type.
const FAMILIES: [(char, u32, &str); 4] = [('w', 64, "b64"), ('n', 32, "b32"), ('h', 16, "b16"), ('p', 1, "pred")];

impl Emitter {
    pub fn inner() -> Self {
        Self { is_inner: true, ..Self::default() }
    }

    fn prefix(&self) -> &'static str {
        if self.is_inner { "%o" } else { "%c" }
    }

    fn register(&mut self, bits: u32) -> String {
        let family = FAMILIES.iter().position(|(_, own, _)| *own == bits).unwrap_or_default();
        self.registers[family] += 1;
        format!("{}{}{}", self.prefix(), FAMILIES[family].0, self.registers[family])
    }

    /// Nothing unless it is one of the registers that are made here.
    pub fn bits_of(&self, name: &str) -> Option<u32> {
        let rest = name.strip_prefix(self.prefix())?;
        let is_its = |letter| rest.strip_prefix(letter).is_some_and(|number| number.parse::<usize>().is_ok());
        FAMILIES.iter().find(|(letter, ..)| is_its(*letter)).map(|(_, bits, _)| *bits)
    }

    pub fn line(&mut self, line: &str) {
        self.text.extend([if line.ends_with(':') { "" } else { "\t" }, line, "\n"]);
    }

    /// A new 64-bit register.
    pub fn wide(&mut self) -> String {
        self.register(64)
    }

    /// A new 32-bit register.
    pub fn narrow(&mut self) -> String {
        self.register(32)
    }

    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!("$culprit{}", self.labels)
    }

    /// A new register that holds the result of one instruction, such as `add.s64` on `a, b`.
    pub fn value(&mut self, bits: u32, opcode: &str, operands: &str) -> String {
        let register = self.register(bits);
        emit!(self, "{opcode} {register}, {operands};");
        register
    }

    /// A new register with the same bits.
    pub fn copy(&mut self, bits: u32, source: &str) -> String {
        self.value(bits, &format!("mov.b{bits}"), source)
    }

    /// A predicate that holds if both do, or the first if there is no other.
    pub fn and(&mut self, predicate: String, other: Option<&str>) -> String {
        other.map(|other| self.value(1, "and.pred", &format!("{predicate}, {other}"))).unwrap_or(predicate)
    }

    /// `register + offset`.
    pub fn offset(&mut self, bits: u32, register: String, offset: i64) -> String {
        match (offset, bits) {
            (0, _) => register,
            (_, 32) => self.value(32, "add.s32", &format!("{register}, {}", offset as i32)),
            _ => self.value(64, "add.s64", &format!("{register}, {offset}")),
        }
    }

    pub fn declarations(&self) -> String {
        let declare =
            |((letter, _, kind), count)| format!("\t.reg .{kind} {}{letter}<{}>;\n", self.prefix(), count + 1);
        FAMILIES.into_iter().zip(self.registers).map(declare).collect()
    }

    pub fn call(&mut self, function: &str, arguments: &[Argument], result: Argument) {
        self.line("{");
        let names: Vec<String> = (0..arguments.len()).map(|index| format!("param{index}")).collect();
        for (name, fields) in names.iter().zip(arguments) {
            for (offset, bits, value) in self.declare(name, fields) {
                emit!(self, "st.param.b{bits} [{name}+{offset}], {value};");
            }
        }
        if result.is_empty() {
            emit!(self, "call {function}, ({});", names.join(", "));
        } else {
            let fields = self.declare("retval", result);
            emit!(self, "call (retval), {function}, ({});", names.join(", "));
            for (offset, bits, value) in fields {
                emit!(self, "ld.param.b{bits} {value}, [retval+{offset}];");
            }
        }
        self.line("}");
    }

    /// Lays fields out as C does, and gives each with its offset.
    fn declare<'a>(&mut self, name: &str, fields: Argument<'a>) -> Vec<(u32, u32, &'a str)> {
        let mut end = 0u32;
        let place = |&(bits, value): &(u32, &'a str)| {
            end = end.next_multiple_of(bits / 8) + bits / 8;
            (end - bits / 8, bits, value)
        };
        let placed = fields.iter().map(place).collect();
        match (fields, fields.iter().map(|(bits, _)| bits / 8).max().unwrap_or(1)) {
            ([(bits, _)], _) => emit!(self, ".param .b{bits} {name};"),
            (_, alignment) => emit!(self, ".param .align {alignment} .b8 {name}[{}];", end.next_multiple_of(alignment)),
        }
        placed
    }
}
