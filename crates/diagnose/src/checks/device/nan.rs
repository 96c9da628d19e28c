//! The instruction that made a NaN or an Inf.

use super::memory::Referent;
use super::{Reported, SiteTables};
use crate::Diagnoser;
use crate::library::INDUCTOR_CACHE;
use crate::pointers::Target;
use culprit_check_abi::nan_origin::*;
use culprit_check_abi::{Arithmetic, Detail, DeviceReport, NonFinite, Problem, Real};
use culprit_report::words::{self, address as hex};
use culprit_report::{Access, Finding, Kind, Topic};

impl SiteTables {
    /// What a device report amounts to, given the `earlier` ones: a NaN or an Inf that has now reached a buffer may be
    /// the work of another thread. The causes are ranked as `device/nan.h` ranks a thread's own.
    pub fn completed<'a>(report: &DeviceReport, earlier: impl Iterator<Item = &'a DeviceReport>) -> DeviceReport {
        let Detail::NonFinite(own) = report.detail else { return report.clone() };
        let rank = |it: &NonFinite| {
            let [from_inf, is_unsure, made_nan] = [FROM_INF, MAY_BE_LOST, MADE_NAN].map(|flag| it.form & flag != 0);
            (from_inf, is_unsure, is_unsure && !made_nan)
        };
        let is_better = |it: &NonFinite| match report.problem {
            Problem::NonFiniteRelayed => true,
            Problem::NonFinite | Problem::NonFiniteMask => own.stored & MAY_BE_RELAYED != 0 && rank(it) < rank(&own),
            _ => false,
        };
        let causes: Vec<_> = earlier
            .filter(|it| (it.problem, it.launch_id) == (Problem::NonFiniteShared, report.launch_id))
            .filter_map(|it| if let Detail::NonFinite(origin) = it.detail { Some((it, origin)) } else { None })
            .filter(|(_, it)| is_better(it) && (own.stored & STORES_NAN != 0 || it.form & MADE_NAN == 0))
            .collect();
        let Some(&(made, origin)) = causes.iter().min_by_key(|(_, it)| rank(it)) else { return report.clone() };
        let is_one_of_several = causes.iter().filter(|(_, it)| rank(it) == rank(&origin)).count() > 1;
        let form = origin.form | if is_one_of_several { MAY_BE_LOST } else { 0 };
        let detail = Detail::NonFinite(NonFinite { form, operands: origin.operands, ..own });
        DeviceReport { problem: Problem::NonFinite, access: report.access, detail, ..made.clone() }
    }

    pub fn is_nan_from_zero(report: &DeviceReport) -> bool {
        let (Problem::NonFinite, Detail::NonFinite(made)) = (report.problem, report.detail) else { return false };
        let has_zero =
            |it: Arithmetic| made.operands[..it.count].iter().any(|bits| values(it.operands, *bits).contains(&0.0));
        Arithmetic::decode(made.form).is_some_and(has_zero)
    }
}

/// Each of the values in these bits.
fn values(real: Real, bits: u64) -> Vec<f64> {
    let halves = [bits as u16, (bits >> 16) as u16].into_iter().take(1 + usize::from(real.is_pair()));
    match real {
        Real::F64 => vec![f64::from_bits(bits)],
        Real::F32 => vec![f32::from_bits(bits as u32).into()],
        Real::F16 | Real::F16Pair => halves.map(|bits| half::f16::from_bits(bits).to_f64()).collect(),
        Real::Bf16 | Real::Bf16Pair => halves.map(|bits| half::bf16::from_bits(bits).to_f64()).collect(),
    }
}

/// That is how the library's `log1p` ends, and its `log` in machine code.
fn ends_logarithm(arithmetic: Arithmetic, operands: &[u64]) -> bool {
    arithmetic.opcode == "fma" && operands[1..].iter().all(|bits| values(arithmetic.operands, *bits) == [f64::INFINITY])
}

/// The dtype of the NaN or the Inf that a report is about.
pub(super) fn stored_type(report: &DeviceReport) -> Option<&'static str> {
    let Detail::NonFinite(made) = report.detail else { return None };
    Some(match Real::numbered(made.stored & 0xff)? {
        Real::F16 | Real::F16Pair => "float16",
        Real::Bf16 | Real::Bf16Pair => "bfloat16",
        Real::F32 => "float32",
        Real::F64 => "float64",
    })
}

/// The operation that an instruction is a part of.
pub(super) fn source_opcode(arithmetic: Arithmetic, operands: &[u64]) -> &'static str {
    if ends_logarithm(arithmetic, operands) { "log" } else { arithmetic.opcode }
}

impl Diagnoser<'_> {
    /// A kernel has stored a NaN that it did not make. That is news only if nothing was seen to make one.
    pub(super) fn passed_on_nan(&self, seen: &Reported, passed: NonFinite) -> Option<Finding> {
        (passed.stored & (STORES_NAN | MAY_BE_MEANT | MAY_BE_NO_FLOAT) == STORES_NAN).then_some(())?;
        let message = format!("{} was given a NaN, and culprit did not see it made", seen.subject);
        let finding = Finding::new(Kind::NonFinite, message).label("this only passed it on").warning().inferred();
        let mut finding = finding
            .help(Topic::PassedOn.says("it came from the host, or from a kernel that is not checked, such as cuDNN's"));
        let address = Some(hex(seen.address()));
        finding.details.access = Some(Access { operation: "write".into(), address, ..Access::default() });
        Some(finding)
    }

    pub(super) fn made_non_finite(&self, seen: &Reported, made: NonFinite) -> Finding {
        let (NonFinite { store_site, stored, form, operands }, address) = (made, seen.address());
        let is_nan = form & MADE_NAN != 0;
        let (made, reached) =
            (if is_nan { "a NaN" } else { "an Inf" }, if stored & STORES_NAN != 0 { "a NaN" } else { "an Inf" });
        let target = self.target(address, seen.time());
        let array = target.buffer().and_then(|buffer| Referent::array_in(buffer, address));
        let whole = || target.buffer().map(|buffer| self.describe_buffer(buffer));
        let described = array.as_ref().map(|array| array.described.clone()).or_else(whole);
        let into = described.as_ref().map(|buffer| format!(", which reached `{}`", buffer.name)).unwrap_or_default();
        let mut finding = Finding::new(Kind::NonFinite, format!("{} made {made}{into}", seen.subject));
        if let Some(arithmetic) = Arithmetic::decode(form) {
            let (label, help) = describe(arithmetic, &operands, is_nan);
            finding = finding.label(&label).help(help);
        }
        let is_generated = self
            .device_site(seen.site_tables, store_site)
            .and_then(|site| site.file)
            .is_none_or(|file| file.contains(INDUCTOR_CACHE));
        let line = if is_generated { String::new() } else { self.at_line(seen, store_site) };
        if let (Target::Live(buffer), Some(described)) = (&target, described) {
            let offset = address - array.as_ref().map_or(buffer.start(), |array| array.range.start);
            let width = Real::numbered(stored & 0xff).map_or(32, |real| real.layout().0) / 8;
            let element = match buffer.element_at(address) {
                Some((view, element)) if view.shape.len() > 1 || array.is_some() => words::index(element, &view.shape),
                _ => (offset / u64::from(width)).to_string(),
            };
            finding = finding.note(format!("{reached} was stored as element {element} of `{}`{line}", described.name));
            finding.details.buffer = Some(described);
            let (offset, bytes, address) = (Some(offset as i64), Some(width.into()), Some(hex(address)));
            finding.details.access =
                Some(Access { offset, bytes, operation: "write".into(), address, ..Access::default() });
        } else {
            finding = finding.note(format!("{reached} was stored{line}"));
        }
        if stored & MAY_BE_MEANT != 0 && stored & STORES_NAN == 0 {
            let doubt = "that value may instead be a constant that is meant to be infinite";
            return finding.note(doubt).warning().inferred();
        }
        // Machine code has a division as many steps, so culprit cannot see that one turns an Inf into a zero.
        if seen.site_table.is_lifted && !is_nan && stored & STORES_NAN != 0 {
            let doubt =
                "that Inf may be harmless, as in a sigmoid: the NaN may instead be one that the kernel was given";
            return finding.note(doubt).warning().inferred();
        }
        if form & MAY_BE_LOST != 0 || stored & MAY_BE_NO_FLOAT != 0 { finding.inferred() } else { finding }
    }
}

/// The computation with its operands, and what to do about it.
fn describe(arithmetic: Arithmetic, operands: &[u64], is_nan: bool) -> (String, &'static str) {
    let number = |value: f64| {
        if arithmetic.operands == Real::F64 { format!("{value:?}") } else { format!("{:?}", value as f32) }
    };
    let given: Vec<Vec<f64>> =
        operands[..arithmetic.count].iter().map(|bits| values(arithmetic.operands, *bits)).collect();
    let spell = |operand: &Vec<f64>| match &operand[..] {
        [low, high] => format!("({}, {})", number(*low), number(*high)),
        all => number(all[0]),
    };
    let all: Vec<String> = given.iter().map(spell).collect();
    let overflow = "the values have grown too large for their type: find what makes them grow, or scale them";
    let zero = "guard the divisor against zero, or add a small epsilon to it";
    let result = arithmetic.result.name();
    let exponential = "subtract the largest value before taking an exponential";
    let logarithm = "a logarithm needs a value above zero: clamp it, or add a small epsilon";
    if ends_logarithm(arithmetic, operands) {
        return (format!("the logarithm of a value below zero is NaN in {result}"), logarithm);
    }
    let is_mask = given.iter().flatten().any(|value| value.is_infinite());
    let (text, help) = match (arithmetic.opcode, &all[..]) {
        ("log", _) => {
            // The library has scaled it up, as it does all that is below the least normal number.
            let scale = 2f64.powi(if arithmetic.operands == Real::F64 { 54 } else { 23 });
            let argument = number(values(arithmetic.operands, operands[0])[0] / scale);
            (format!("log({argument})"), logarithm)
        }
        ("exp", [a]) => (format!("exp({a})"), exponential),
        ("exp", _) => {
            // The library has come as far as two factors of the result.
            let logarithms = operands[..2].iter().map(|bits| values(arithmetic.operands, *bits)[0].ln());
            (format!("exp(about {:.0} or more)", logarithms.sum::<f64>().floor()), exponential)
        }
        ("pow", [a]) => {
            (format!("{a} to a power that is not whole"), "such a power needs a base of zero or more: clamp it")
        }
        ("add", [a, b]) => (format!("{a} + {b}"), overflow),
        ("sub", [a, b]) => (format!("{a} - {b}"), overflow),
        ("mul", [a, b]) => (format!("{a} * {b}"), overflow),
        ("fma" | "mad", [a, b, c]) => (format!("{a} * {b} + {c}"), overflow),
        ("div", [a, b]) => (format!("{a} / {b}"), zero),
        ("rcp", [a]) => (format!("1 / {a}"), zero),
        ("sqrt" | "rsqrt", [a]) => (
            format!("{}({a})", arithmetic.opcode),
            "rounding can take a value to zero or just below it: clamp it first",
        ),
        ("lg2", [a]) => {
            (format!("log2({a})"), "a logarithm or a power needs a value above zero: clamp it, or add a small epsilon")
        }
        ("ex2", [a]) => (format!("exp2({a})"), exponential),
        ("cvt", _) => (format!("{} as {result}", all.join(" or ")), overflow),
        (opcode, _) => (format!("{opcode}({})", all.join(", ")), overflow),
    };
    let mask = "an operand was already infinite: if that is meant, as in a mask, treat that case apart";
    (format!("{text} is {} in {result}", if is_nan { "NaN" } else { "Inf" }), if is_mask { mask } else { help })
}
