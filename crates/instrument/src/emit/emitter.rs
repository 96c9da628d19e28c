//! The text of one function, and the registers and labels that the checks add to it.

#[derive(Default)]
pub struct Emitter {
    pub text: String,
    wide: usize,
    narrow: usize,
    halves: usize,
    predicates: usize,
    labels: usize,
}

/// An argument of one of the runtime's functions: a number, or the fields of a struct. Each has its size in bits.
pub type Argument<'a> = &'a [(u32, &'a str)];

impl Emitter {
    pub fn line(&mut self, line: &str) {
        self.text.extend([if line.ends_with(':') { "" } else { "\t" }, line, "\n"]);
    }

    /// A new 64-bit register.
    pub fn wide(&mut self) -> String {
        next("%cw", &mut self.wide)
    }

    /// A new 32-bit register.
    pub fn narrow(&mut self) -> String {
        next("%cn", &mut self.narrow)
    }

    pub fn predicate(&mut self) -> String {
        next("%cp", &mut self.predicates)
    }

    pub fn label(&mut self) -> String {
        next("$culprit", &mut self.labels)
    }

    /// A new register that holds the result of one instruction, such as `add.s64` on `a, b`.
    pub fn value(&mut self, bits: u32, opcode: &str, operands: &str) -> String {
        let register = match bits {
            1 => self.predicate(),
            16 => next("%ch", &mut self.halves),
            32 => self.narrow(),
            _ => self.wide(),
        };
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
        let families =
            [("b64 %cw", self.wide), ("b32 %cn", self.narrow), ("b16 %ch", self.halves), ("pred %cp", self.predicates)];
        families.map(|(family, count)| format!("\t.reg .{family}<{}>;\n", count + 1)).concat()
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

fn next(prefix: &str, count: &mut usize) -> String {
    *count += 1;
    format!("{prefix}{count}")
}
