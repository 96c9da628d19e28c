//! What each kernel of a module may do with the module's `__device__` and `__constant__` variables.

use super::code::{address, instructions, names};
use culprit_check_abi::VariableUse;
use culprit_ptx::{Function, Instruction, Linkage, Module, StateSpace, Variable};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// The instructions through which an address stays an address.
const CARRIERS: [&str; 9] = ["mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or"];

type Uses<'t> = BTreeMap<&'t str, VariableUse>;

#[derive(Default)]
struct Summary<'t> {
    uses: Uses<'t>,
    callees: HashSet<&'t str>,
    calls_pointer: bool,
}

/// False for the compiler's own strings and tables, and for the empty objects that C++ libraries use as tags.
pub fn is_programs(name: &str, bytes: u64, is_initialised: bool) -> bool {
    let is_compilers = is_initialised && ["$", "_$", "__", "_ZTV"].iter().any(|it| name.starts_with(it));
    let is_tag = bytes == 1 && ["6thrust", "4cuda", "3cub"].iter().any(|library| name.contains(library));
    !is_compilers && !is_tag
}

fn may_change(name: &str, variable: &Variable) -> bool {
    matches!(variable.space, StateSpace::Global | StateSpace::Constant)
        && variable.linkage != Linkage::Extern
        && is_programs(name, variable.bytes(), variable.initialiser.is_some())
}

/// A kernel that uses none is left out, as is a text that cannot be read. The empty name lists all the variables.
pub fn by_kernel(texts: &[String]) -> Vec<(String, Vec<VariableUse>)> {
    let modules: Vec<_> = texts.iter().filter_map(|text| Some((text.as_str(), Module::parse(text).ok()?))).collect();
    of_units(&Vec::from_iter(modules.iter().map(|(text, module)| (*text, module))))
}

pub(crate) fn of_units(units: &[(&str, &Module)]) -> Vec<(String, Vec<VariableUse>)> {
    let declared =
        units.iter().flat_map(|(text, module)| module.variables.iter().map(move |it| (&text[it.name], (*text, it))));
    let variables: HashMap<_, _> = declared.filter(|(name, (_, it))| may_change(name, it)).collect();
    if variables.is_empty() {
        return Vec::new();
    }
    let defined =
        units.iter().flat_map(|(text, module)| module.functions.iter().map(move |it| (&text[it.name], (*text, it))));
    let functions: HashMap<_, _> = defined.filter(|(_, (_, it))| it.body.is_some()).collect();
    let is_variable = |name: &str| variables.contains_key(name);
    let is_function = |name: &str| functions.contains_key(name);
    let summaries: HashMap<&str, Summary> =
        functions.iter().map(|(name, (text, it))| (*name, summarise(text, it, is_variable, is_function))).collect();

    let of_kernel = |kernel: &str| {
        let (mut uses, mut waiting, mut seen) = (Uses::new(), vec![kernel], HashSet::new());
        while let Some(summary) = waiting.pop().map(|name| &summaries[name]) {
            summary.uses.iter().for_each(|(name, it)| add(&mut uses, name, [it.reads, it.writes, it.escapes]));
            let pointed_to =
                functions.iter().filter(|(_, (_, it))| summary.calls_pointer && !it.is_kernel).map(|(name, _)| name);
            waiting.extend(summary.callees.iter().chain(pointed_to).filter(|name| seen.insert(**name)));
        }
        // One variable may start with the address of another.
        let initialisers: Vec<&str> =
            uses.keys().filter_map(|name| Some(&variables[name].0[variables[name].1.initialiser?])).collect();
        let words =
            initialisers.into_iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)));
        words.filter(|word| is_variable(word)).for_each(|name| add(&mut uses, name, [true; 3]));
        // The host writes a managed one as it pleases, and nothing writes a constant one but a copy.
        let adjust = |(name, it): (&str, VariableUse)| match variables[name].1 {
            variable if variable.space == StateSpace::Constant => VariableUse { writes: false, escapes: false, ..it },
            variable => VariableUse { escapes: it.escapes || variable.managed, ..it },
        };
        (kernel.to_owned(), Vec::from_iter(uses.into_iter().map(adjust)))
    };
    let kernels = functions.iter().filter(|(_, (_, it))| it.is_kernel).map(|(name, _)| of_kernel(name));
    let all = variables.keys().map(|name| VariableUse { symbol: (*name).into(), ..VariableUse::default() });
    kernels.filter(|(_, uses)| !uses.is_empty()).chain([(String::new(), all.collect())]).collect()
}

fn add<'t>(uses: &mut Uses<'t>, name: &'t str, [reads, writes, escapes]: [bool; 3]) {
    let it = uses.entry(name).or_insert_with(|| VariableUse { symbol: name.to_owned(), ..VariableUse::default() });
    (it.reads, it.writes, it.escapes) = (it.reads || reads, it.writes || writes, it.escapes || escapes);
}

fn summarise<'t>(
    text: &'t str,
    function: &Function,
    is_variable: impl Fn(&str) -> bool,
    is_function: impl Fn(&str) -> bool,
) -> Summary<'t> {
    let instructions: Vec<Instruction> = instructions(text, function).map(|(_, it)| it).collect();
    let named = |it: &Instruction| Vec::from_iter(it.operands.iter().flat_map(names).map(|name| &text[name]));
    let family = |it: &Instruction| text[it.opcode].split('.').next().unwrap_or_default();
    let mut summary = Summary::default();
    // The variables that each name may point into. A loop can carry an address backwards, so this goes round until it settles.
    let mut targets: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for (instruction, names) in instructions.iter().map(|it| (it, named(it))) {
        targets.extend(names.iter().filter(|name| is_variable(name)).map(|name| (*name, [*name].into())));
        summary.callees.extend(names.iter().filter(|name| is_function(name)));
        summary.calls_pointer |= family(instruction) == "call" && names.iter().any(|name| name.starts_with("%rd"));
    }
    let reached = |targets: &HashMap<&str, BTreeSet<&'t str>>, names: &[&str]| -> BTreeSet<&'t str> {
        names.iter().filter_map(|name| targets.get(name)).flatten().copied().collect()
    };
    let mut has_grown = !targets.is_empty();
    while std::mem::take(&mut has_grown) {
        for names in instructions.iter().filter(|it| CARRIERS.contains(&family(it))).map(named) {
            let Some((result, inputs)) = names.split_first() else { continue };
            for variable in reached(&targets, inputs) {
                has_grown |= targets.entry(result).or_default().insert(variable);
            }
        }
    }
    for instruction in instructions.iter().filter(|it| !targets.is_empty() && !CARRIERS.contains(&family(it))) {
        let (base, mut others) = (address(instruction).map(|(base, _)| &text[base]), named(instruction));
        others.retain(|name| Some(*name) != base);
        let (through, otherwise) = match family(instruction) {
            "ld" | "ldu" => ([true, false, false], None),
            "st" | "red" => ([false, true, false], Some([true; 3])),
            "setp" => ([false; 3], None),
            _ => ([true, true, false], Some([true; 3])),
        };
        reached(&targets, base.as_slice()).into_iter().for_each(|name| add(&mut summary.uses, name, through));
        for how in otherwise.iter() {
            reached(&targets, &others).into_iter().for_each(|name| add(&mut summary.uses, name, *how));
        }
    }
    summary
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_kernel_gets_what_it_and_its_callees_do() {
        let text = ".version 8.0\n.target sm_80\n.address_size 64
            .global .align 4 .b8 table[64]; .global .align 4 .u32 flag; .const .align 4 .u32 size; .global .align 8 .u64 kept;
            .func raise() { st.global.u32 [flag], 1; ret; }
            .entry reads() { .reg .b64 %rd<3>; .reg .b32 %r<2>; mov.u64 %rd0, table; add.s64 %rd1, %rd0, 4; ld.global.u32 %r0, [%rd1];
                ld.const.u32 %r1, [size]; call raise; ret; }
            .entry leaks() { .reg .b64 %rd<1>; cvta.global.u64 %rd0, table; st.global.u64 [kept], %rd0; ret; }
            .entry idle() { ret; }";
        let mut kernels = super::by_kernel(&[text.into()]);
        kernels.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(kernels.remove(0).1.len(), 4);
        let flat = kernels
            .iter()
            .flat_map(|(kernel, uses)| uses.iter().map(|it| (&**kernel, &*it.symbol, it.reads, it.writes, it.escapes)));
        let expected = [
            ("leaks", "kept", false, true, false),
            ("leaks", "table", true, true, true),
            ("reads", "flag", false, true, false),
            ("reads", "size", true, false, false),
            ("reads", "table", true, false, false),
        ];
        assert_eq!(Vec::from_iter(flat), expected);
    }
}
