//! Drops the loads that are made again only because of Taichi's checks.
//!
//! To LLVM each check is a call that may write anything, so it keeps no loaded value past one. In a loop over a particle's
//! neighbours, that loads the particle itself each time. But a check either returns at once or ends the thread.

use super::asserts::stack_slots;
use super::{Edit, instruction, is_assert, results};
use culprit_ptx::{Instruction, OperandKind, Statement, StatementKind};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// A load's opcode, base register and offset.
type Load<'a> = (&'a str, &'a str, i64);
/// The register that holds what each load would give.
type Loaded<'a> = HashMap<Load<'a>, &'a str>;

/// A function that loads more than this gains nothing from holding it all.
const MOST_KEPT: usize = 64;

/// The instructions that touch no memory.
const ARITHMETIC: &str = "abs add and bfe bfi bra clz cos cvt cvta div ex2 exit fma lg2 mad max min mov mul neg not or popc prmt rcp \
                          rem ret rsqrt selp setp shf shl shr sin sqrt sub xor";

struct Function<'a> {
    text: &'a str,
    statements: &'a [Statement],
    labels: HashMap<&'a str, usize>,
    /// The registers that more than one instruction writes.
    changing: HashSet<&'a str>,
    /// Those that point to the values for a check's message, which nothing else reads.
    messages: HashSet<&'a str>,
}

/// Of one function.
pub fn reuse(text: &str, statements: &[Statement], edits: &mut Vec<Edit>) -> Option<()> {
    let function = Function::new(text, statements);
    // What is held on every way to each label.
    let (mut entries, mut pending) = (BTreeMap::from([(0, Loaded::new())]), BTreeSet::from([0]));
    while let Some(start) = pending.pop_first() {
        for (at, loaded) in function.walk(start, entries[&start].clone(), &mut Vec::new())? {
            let before = entries.get(&at).map(Loaded::len);
            let known = entries.entry(at).or_insert_with(|| loaded.clone());
            known.retain(|load, held| loaded.get(load) == Some(held));
            pending.extend((before != Some(known.len())).then_some(at));
        }
    }
    entries.into_iter().try_for_each(|(start, loaded)| function.walk(start, loaded, edits).map(drop))
}

impl<'a> Function<'a> {
    fn new(text: &'a str, statements: &'a [Statement]) -> Self {
        let label = |(at, it): (usize, &Statement)| {
            if let StatementKind::Label(name) = it.kind { Some((&text[name], at)) } else { None }
        };
        let (mut written, all) = (HashSet::new(), || statements.iter().filter_map(instruction));
        let changing = all().flat_map(|it| results(text, it)).filter(|it| !written.insert(*it)).collect();
        let slots = stack_slots(text, statements);
        let is_check = |it: &Instruction| it.operands.first().is_some_and(|callee| is_assert(&text[callee.span]));
        let last_arguments =
            all().zip(all().skip(1)).filter(|(_, next)| is_check(next)).filter_map(|(it, _)| it.operands.get(1));
        let offsets: HashSet<_> = last_arguments.filter_map(|pointer| slots.get(&text[pointer.span])).collect();
        let messages =
            slots.iter().filter(|(_, offset)| offsets.contains(offset)).map(|(pointer, _)| *pointer).collect();
        Self { text, statements, labels: statements.iter().enumerate().filter_map(label).collect(), changing, messages }
    }

    /// Goes as far as the next label, and gives each place that it may go on to. Absent if it jumps by a table.
    fn walk(&self, start: usize, mut loaded: Loaded<'a>, edits: &mut Vec<Edit>) -> Option<Vec<(usize, Loaded<'a>)>> {
        let (text, mut exits) = (self.text, Vec::new());
        for (at, statement) in self.statements.iter().enumerate().skip(start) {
            if matches!(statement.kind, StatementKind::Label(_)) && at > start {
                exits.push((at, loaded));
                break;
            }
            let Some(it) = instruction(statement) else { continue };
            let name = text[it.opcode].split('.').next()?;
            match name {
                "brx" => return None,
                "bra" => exits.push((*self.labels.get(&text[it.operands.first()?.span])?, loaded.clone())),
                _ if self.may_write(name, it) => loaded.retain(|(opcode, ..), _| opcode.contains(".nc.")),
                _ => {}
            }
            if matches!(name, "bra" | "ret" | "exit") && it.guard.is_none() {
                break;
            }
            let load = self.load(it);
            let held = load.and_then(|(load, _)| loaded.get(&load).copied());
            if let Some(((_, result), held)) = load.zip(held) {
                let kind = text[it.opcode].rsplit('.').next()?;
                edits.push((statement.span.start, statement.span.end, format!("mov.{kind} {result}, {held};")));
            }
            for result in results(text, it).filter(|it| self.changing.contains(it)) {
                loaded.retain(|(_, base, _), held| *base != result && *held != result);
            }
            if let Some((load, result)) = load.filter(|(load, result)| load.1 != *result && loaded.len() < MOST_KEPT) {
                loaded.entry(load).or_insert(result);
            }
        }
        Some(exits)
    }

    /// A plain load of one whole register, with that register.
    fn load(&self, it: &Instruction) -> Option<(Load<'a>, &'a str)> {
        let (opcode, [result, address]) = (&self.text[it.opcode], &it.operands[..]) else { return None };
        let OperandKind::Address { base: Some(base), offset } = address.kind else { return None };
        let (kind, result) = (
            ["ld.global.nc.", "ld.global.", "ld."].iter().find_map(|it| opcode.strip_prefix(it))?,
            &self.text[result.span],
        );
        // LLVM names its registers by their sizes, and a load may widen its value.
        let is_wide = result.starts_with("%rd") || result.starts_with("%fd");
        let fits = if is_wide { ["f64", "u64", "b64"] } else { ["f32", "u32", "b32"] }.contains(&kind);
        (fits && it.guard.is_none()).then_some(((opcode, &self.text[base], offset), result))
    }

    /// Whether it may change memory, or let this thread see another's change.
    fn may_write(&self, name: &str, it: &Instruction) -> bool {
        let opcode = &self.text[it.opcode];
        match (name, it.operands.first()) {
            ("st", Some(address)) => {
                let base = if let OperandKind::Address { base, .. } = address.kind { base } else { None };
                !opcode.starts_with("st.param") && base.is_none_or(|base| !self.messages.contains(&self.text[base]))
            }
            ("call", Some(callee)) => !is_assert(&self.text[callee.span]),
            ("ld", _) => [".volatile", ".acquire", ".relaxed"].iter().any(|it| opcode.contains(it)),
            _ => !ARITHMETIC.split(' ').any(|known| known == name),
        }
    }
}

#[cfg(test)]
mod tests {
    /// Which of the registers from `%f1` on are still loaded.
    fn loads(body: &str) -> Vec<u32> {
        let check = "{ .param .b32 b; st.param.b32 [b+0], %r1; .param .b64 e; st.param.b64 [e+0], %rd6;
            call.uni taichi_assert_format, (a, b, c, e); }";
        let text = format!(
            ".version 7.1\n.target sm_86\n.address_size 64\n.visible .entry k() {{
            add.u64 %rd2, %SPL, 8; cvta.local.u64 %rd6, %rd2; add.u64 %rd3, %SPL, 16; mov.u64 %rd1, 0;
            ld.f32 %f0, [%rd1+4]; st.local.u64 [%rd2], %rd9; {check} {body} ret; }}"
        );
        let mended = crate::mend_taichi(&text).unwrap();
        (1..4).filter(|number| mended.contains(&format!(".f32 %f{number}, ["))).collect()
    }

    #[test]
    fn a_value_is_kept_past_checks_and_round_loops() {
        assert_eq!(
            loads("again: ld.f32 %f1, [%rd1+4]; ld.f32 %f2, [%rd1+8]; @%p1 bra again; ld.f32 %f3, [%rd1+8];"),
            [2]
        );
    }

    #[test]
    fn it_is_loaded_again_if_any_way_there_may_have_changed_it() {
        for change in [
            "st.f32 [%rd7], %f0;",
            "st.local.u64 [%rd3], %rd9;",
            "bar.sync 0;",
            "add.s64 %rd1, %rd1, 4;",
            "mov.f32 %f0, 0f00000000;",
            "atom.add.f32 %f9, [%rd7], %f0;",
        ] {
            assert_eq!(loads(&format!("again: ld.f32 %f1, [%rd1+4]; {change} @%p1 bra again;")), [1], "{change}");
        }
        assert_eq!(loads("@%p1 bra over; ld.f32 %f1, [%rd1]; over: ld.f32 %f2, [%rd1];"), [1, 2]);
    }
}
