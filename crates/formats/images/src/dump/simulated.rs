//! The dumps that culprit's simulated GPU writes.
//!
//! The first line is `culprit simulated dump` and the format's version. Each further line is a key and its fields,
//! separated by tabs. In a field, `\t`, `\n` and `\\` are escapes, and an unknown value is empty. Numbers are decimal,
//! and an index or size is `x,y,z`. Unknown keys and extra fields are ignored.
//!
//! | Key | Fields |
//! |---|---|
//! | `device` | Name, architecture, ordinal, PCI bus |
//! | `fault` | Exception, block, thread, number of threads |
//! | `instruction` | The PTX, for a person who reads the file |
//! | `kernel` | Mangled name |
//! | `parameter` | Offset, size. One for each, in order |
//! | `grid` | Launch number, grid size, block size, parameter bytes in hex |
//! | `frame` | Mangled name, file, line, whether inlined. One for each, innermost first |
//! | `access` | Kind, space, bytes, address, origin |
//! | `assertion` | Text, file, line, function |
//! | `end` | None. Without it the dump is truncated |

use super::{Access, Assertion, Device, Dim3, Exception, Fault, Grid, LaneAddress};
use crate::Error;
use crate::cubin::{Frame, Parameter};
use crate::sass::AccessKind::{Atomic, Read, Write};
use crate::sass::Space::{Constant, Global, Local, Shared};
use std::str::{FromStr, Split};

const MAGIC: &str = "culprit simulated dump ";
const VERSION: &str = "1";
const END: &str = "\nend\n";

/// Twenty bytes are enough.
pub(super) fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC.as_bytes()[..20])
}

pub(super) fn parse(bytes: &[u8]) -> Result<(Device, Fault), Error> {
    let text = String::from_utf8_lossy(bytes);
    let have = bytes.len() as u64;
    let mut lines = text.split_once(END).ok_or(Error::Truncated { have, need: have + 1 })?.0.split('\n');
    if lines.next().and_then(|line| line.strip_prefix(MAGIC)) != Some(VERSION) {
        return Err(Error::WrongFormat { expected: "a simulated dump that this version of culprit can read" });
    }
    let (mut device, mut fault) = (Device::default(), Fault { observed: true, pc_is_exact: true, ..Fault::default() });
    for line in lines {
        read(Fields(line.split('\t')), &mut device, &mut fault).ok_or(Error::Malformed("a record cannot be read"))?;
    }
    if fault.thread.is_none() { Err(Error::Malformed("it holds no fault")) } else { Ok((device, fault)) }
}

fn read(mut fields: Fields<'_>, device: &mut Device, fault: &mut Fault) -> Option<()> {
    match fields.0.next()? {
        "device" => {
            device.name = fields.text()?;
            let architecture: u32 = fields.value()?;
            (device.sm_major, device.sm_minor) = (architecture / 10, architecture % 10);
            (device.ordinal, device.pci_bus) = (fields.value()?, fields.value()?);
        }
        "fault" => {
            (fault.exception, fault.code) = exception(fields.0.next()?);
            fault.stack_overflow = fault.exception == Exception::StackOverflow;
            (fault.block, fault.thread) = (Some(fields.triple()?), Some(fields.triple()?));
            fault.candidate_threads = fault.thread.into_iter().collect();
            (fault.warps, fault.threads) = (1, fields.value()?);
        }
        "kernel" => fault.kernel = fields.text(),
        "parameter" => fault.parameters.push(Parameter { offset: fields.value()?, size: fields.value()? }),
        "grid" => {
            let (id, grid_dim, block_dim) = (fields.value()?, fields.triple()?, fields.triple()?);
            fault.grid = Some(Grid { id, grid_dim, block_dim, parameter_bytes: Some(fields.hex()?) });
        }
        "frame" => fault.frames.push(Frame {
            function: fields.text().unwrap_or_default(),
            file: fields.text(),
            line: fields.value(),
            inlined: fields.value()?,
        }),
        "access" => {
            let kind = fields.word(&[("read", Read), ("write", Write), ("atomic", Atomic)])?;
            let spaces = [("global", Global), ("constant", Constant), ("shared", Shared), ("local", Local)];
            let (space, bytes) = (fields.word(&spaces)?, fields.value()?);
            let lane = LaneAddress { block: fault.block?, thread: fault.thread?, address: fields.value()? };
            fault.access = Some(Access { kind, space, bytes, addresses: vec![lane], origin: fields.value() });
        }
        "assertion" => {
            let (text, file, line, function) = (fields.text(), fields.text(), fields.value(), fields.text());
            fault.assertion = Some(Assertion { text, file, line, function });
            // A debug build reports through wrappers of its own.
            fault.frames.retain(|frame| !crate::sass::is_assert_routine(&frame.function));
        }
        _ => {}
    }
    Some(())
}

/// With the `CUDBGException_t` that a GPU would give.
fn exception(name: &str) -> (Exception, u32) {
    let code = match name {
        "trap" => return (Exception::Trap, 0),
        "deadlock" => return (Exception::Deadlock, 0),
        "illegal-address" => 14,
        "misaligned" => 6,
        "out-of-range" => 5,
        "invalid-address-space" => 7,
        "stack-overflow" => 2,
        "assertion" => 12,
        "invalid-pc" => 8,
        _ => 0,
    };
    (Exception::from_code(code), code)
}

struct Fields<'a>(Split<'a, char>);

impl Fields<'_> {
    fn text(&mut self) -> Option<String> {
        let pieces = self.0.next().filter(|field| !field.is_empty())?.split("\\\\");
        Some(pieces.map(|piece| piece.replace("\\t", "\t").replace("\\n", "\n")).collect::<Vec<_>>().join("\\"))
    }

    fn value<T: FromStr>(&mut self) -> Option<T> {
        self.0.next()?.parse().ok()
    }

    fn word<T: Copy>(&mut self, meanings: &[(&str, T)]) -> Option<T> {
        let field = self.0.next()?;
        meanings.iter().find(|(word, _)| *word == field).map(|&(_, meaning)| meaning)
    }

    fn triple(&mut self) -> Option<Dim3> {
        let mut parts = Fields(self.0.next()?.split(','));
        Some([parts.value()?, parts.value()?, parts.value()?])
    }

    fn hex(&mut self) -> Option<Vec<u8>> {
        let digits = self.0.next()?;
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAULT: &str = "fault\tassertion\t1,0,0\t2,3,0\t4";

    #[test]
    fn undoes_escapes_and_skips_what_it_does_not_know() {
        let text = format!("{MAGIC}1\n{FAULT}\tnewer\nnewer\t1\nassertion\tc != '\\\\n'\\tor\\n\t\t7\tf{END}");
        let (_, fault) = parse(text.as_bytes()).unwrap();
        let text = Some("c != '\\n'\tor\n".to_owned());
        assert_eq!(
            fault.assertion,
            Some(Assertion { text, file: None, line: Some(7), function: Some("f".to_owned()) })
        );
        assert_eq!((fault.exception, fault.thread, fault.threads), (Exception::Assertion, Some([2, 3, 0]), 4));
    }

    #[test]
    fn refuses_another_version_and_damaged_records() {
        assert!(matches!(parse(format!("{MAGIC}2\n{FAULT}{END}").as_bytes()), Err(Error::WrongFormat { .. })));
        for records in ["kernel\tk", "fault\ttrap\t1,0\t0,0,0\t1", &format!("{FAULT}\ngrid\t1\t1,1,1\t1,1,1\taé")] {
            assert!(
                matches!(parse(format!("{MAGIC}1\n{records}{END}").as_bytes()), Err(Error::Malformed(_))),
                "{records}"
            );
        }
    }
}
