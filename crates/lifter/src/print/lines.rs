//! The line table, with the calls that were inlined.

use culprit_images::cubin::Frame;
use std::collections::HashMap;
use std::fmt::Write;

#[derive(Default)]
pub struct Lines<'a> {
    files: Vec<&'a str>,
    functions: Vec<&'a str>,
    /// Each chain of calls has a column of its own, by which the chains inside it name it.
    columns: HashMap<&'a [Frame], usize>,
    current: &'a [Frame],
}

fn number<'a>(all: &mut Vec<&'a str>, name: &'a str) -> usize {
    all.iter().position(|known| *known == name).unwrap_or_else(|| {
        all.push(name);
        all.len() - 1
    })
}

impl<'a> Lines<'a> {
    /// Gives what follows these frames, which are innermost first.
    pub fn move_to(&mut self, frames: &'a [Frame], text: &mut String) {
        if frames != self.current && frames.iter().all(|frame| frame.file.is_some() && frame.line.is_some()) {
            self.current = frames;
            self.write(frames, text);
        }
    }

    fn position(&mut self, frames: &'a [Frame]) -> String {
        let (file, next) = (number(&mut self.files, frames[0].file.as_deref().unwrap_or_default()), self.columns.len());
        format!("{} {} {}", file + 1, frames[0].line.unwrap_or_default(), self.columns.entry(frames).or_insert(next))
    }

    fn write(&mut self, frames: &'a [Frame], text: &mut String) {
        let Some((own, outer)) = frames.split_first() else { return };
        let mut rest = String::new();
        if !outer.is_empty() {
            if !self.columns.contains_key(outer) {
                self.write(outer, text);
            }
            let function = number(&mut self.functions, &own.function);
            rest = format!(", function_name $L__info_string{function}, inlined_at {}", self.position(outer));
        }
        let _ = writeln!(text, "\t.loc {}{rest}", self.position(frames));
    }

    pub fn tables(&self) -> String {
        let files = self.files.iter().zip(1..);
        let mut text =
            String::from_iter(files.map(|(file, number)| format!(".file {number} {}\n", culprit_ptx::quoted(file))));
        if !self.functions.is_empty() {
            text += ".section .debug_str\n{\n";
            for (number, function) in self.functions.iter().enumerate() {
                let bytes = Vec::from_iter(function.bytes().chain([0]).map(|byte| byte.to_string()));
                let _ = writeln!(text, "$L__info_string{number}:\n.b8 {}", bytes.join(","));
            }
            text += "}\n";
        }
        text
    }
}
