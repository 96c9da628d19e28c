//! Values that a kernel should not have had: ones that nothing wrote, and NaN and Inf.

use super::access::Thing;
use super::{Seen, SiteTables};
use crate::Diagnoser;
use crate::pointers::Target;
use culprit_check_abi::{Arithmetic, DeviceReport, Owner, Problem, Real, nan_origin};
use culprit_report::words::{self, address as hex};
use culprit_report::{Access, Finding, Kind, Site};

impl SiteTables {
    /// What a device report amounts to, given the `earlier` ones: a NaN or an Inf that has now reached a buffer may be
    /// the work of another thread. The causes are ranked as `device/nan.h` ranks a thread's own.
    pub fn completed<'a>(
        device_report: &DeviceReport,
        earlier: impl Iterator<Item = &'a DeviceReport>,
    ) -> DeviceReport {
        let has = |it: &DeviceReport, flag: u32| it.values[2] as u32 & flag != 0;
        let rank = |it: &DeviceReport| {
            let is_unsure = has(it, nan_origin::MAY_BE_LOST);
            (has(it, nan_origin::FROM_INF), is_unsure, is_unsure && !has(it, nan_origin::MADE_NAN))
        };
        let stored = (device_report.values[1] >> 32) as u32;
        let is_better = |it: &DeviceReport| match device_report.problem {
            Problem::NonFiniteRelayed => true,
            Problem::NonFinite => stored & nan_origin::MAY_BE_RELAYED != 0 && rank(it) < rank(device_report),
            _ => false,
        };
        let explains = |it: &DeviceReport| stored & nan_origin::STORES_NAN != 0 || !has(it, nan_origin::MADE_NAN);
        let causes: Vec<_> = earlier
            .filter(|it| (it.problem, it.launch_id) == (Problem::NonFiniteShared, device_report.launch_id))
            .filter(|it| is_better(it) && explains(it))
            .collect();
        let Some(&made) = causes.iter().min_by_key(|it| rank(it)) else { return device_report.clone() };
        let mut whole = DeviceReport { problem: Problem::NonFinite, ..made.clone() };
        whole.values[..2].copy_from_slice(&device_report.values[..2]);
        if causes.iter().filter(|it| rank(it) == rank(made)).count() > 1 {
            whole.values[2] |= u64::from(nan_origin::MAY_BE_LOST);
        }
        whole
    }
}

impl Diagnoser<'_> {
    pub(super) fn unwritten(&self, seen: &Seen, stack: &[Site]) -> Option<Finding> {
        if seen.device_report.values[5] == 0 {
            return Some(self.unwritten_read(seen));
        }
        // CUB's merge, for one, reads a key ahead in its own tile. Nothing that the user can do would change that.
        let is_a_librarys = stack.first().and_then(|site| site.file.as_deref()).is_some_and(crate::library::is_header);
        let doubt = "the kernel may not go on to use the value, and then no harm is done";
        (!is_a_librarys || seen.bounds().owner() != Owner::Shared)
            .then(|| self.unwritten_read(seen).note(doubt).warning())
    }

    fn unwritten_read(&self, seen: &Seen) -> Finding {
        let thing = self.thing(seen).filter(|thing| !thing.range.is_empty());
        let (memory, help) = match seen.bounds().owner() {
            Owner::Shared => (
                "shared memory",
                "shared memory starts with leftovers: have the block write each element, and then call __syncthreads()",
            ),
            _ => (
                "a buffer",
                "cudaMalloc does not clear memory: fill it with cudaMemset or a copy, and check that a copy's size is in bytes",
            ),
        };
        let what = format!(
            "{} before anything wrote there",
            super::access::to(seen, thing.as_ref().map_or(memory, |it| &it.words))
        );
        let mut finding = self.about(seen, Kind::UninitializedRead, &what, thing.as_ref()).help(help);
        if let Some(into) = seen.device_report.values[4].checked_sub(seen.address()).filter(|into| *into > 0) {
            finding = finding.note(format!("the first {} of the read had been written", words::bytes(into)));
        }
        finding
    }

    pub(super) fn made_non_finite(&self, seen: &Seen) -> Finding {
        let [address, store, form, operands @ ..] = seen.device_report.values;
        let (form, stored) = (form as u32, (store >> 32) as u32);
        let is_nan = form & nan_origin::MADE_NAN != 0;
        let (made, reached) = (
            if is_nan { "a NaN" } else { "an Inf" },
            if stored & nan_origin::STORES_NAN != 0 { "a NaN" } else { "an Inf" },
        );
        let target = self.target(address, seen.time());
        let array = target.buffer().and_then(|buffer| Thing::array_in(buffer, address));
        let whole = || target.buffer().map(|buffer| self.describe_buffer(buffer));
        let described = array.as_ref().map(|array| array.described.clone()).or_else(whole);
        let into = described.as_ref().map(|buffer| format!(", which reached `{}`", buffer.name)).unwrap_or_default();
        let mut finding = Finding::new(Kind::NonFinite, format!("{} made {made}{into}", seen.subject));
        if let Some(arithmetic) = Arithmetic::decode(form) {
            let (label, help) = describe(arithmetic, &operands, is_nan);
            finding.details.label = label;
            finding.help.push(help);
        }
        let site = self.device_site(seen.site_tables, store as u32).filter(|site| site.line.is_some());
        let line = site.map(|site| format!(" {}", site.at())).unwrap_or_default();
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
        if stored & nan_origin::MAY_BE_MEANT != 0 && stored & nan_origin::STORES_NAN == 0 {
            return finding
                .note("that value may instead be a constant that is meant to be infinite")
                .warning()
                .inferred();
        }
        if form & nan_origin::MAY_BE_LOST != 0 || stored & nan_origin::MAY_BE_NO_FLOAT != 0 {
            finding.inferred()
        } else {
            finding
        }
    }
}

/// The computation with its operands, and what to do about it.
fn describe(arithmetic: Arithmetic, operands: &[u64], is_nan: bool) -> (String, &'static str) {
    let number = |value: f64| {
        if arithmetic.operands == Real::F64 { format!("{value:?}") } else { format!("{:?}", value as f32) }
    };
    let spell = |bits: &u64| match &arithmetic.operands.values(*bits)[..] {
        [low, high] => format!("({}, {})", number(*low), number(*high)),
        all => number(all[0]),
    };
    let all: Vec<String> = operands[..arithmetic.count].iter().map(spell).collect();
    let (overflow, zero) = (
        "the values have grown too large for their type: find what makes them grow, or scale them",
        "guard the divisor against zero, or add a small epsilon to it",
    );
    let exponential = "subtract the largest value before taking an exponential";
    let logarithm = "a logarithm needs a value above zero: clamp it, or add a small epsilon";
    // That is how the library's `log1p` ends.
    if let ("fma", [value, "inf", "inf"]) = (arithmetic.opcode, &Vec::from_iter(all.iter().map(String::as_str))[..]) {
        return (format!("a logarithm that was given {value} is NaN in {}", arithmetic.result.name()), logarithm);
    }
    let is_mask = all.iter().any(|operand| operand.contains("inf"));
    let (text, help) = match (arithmetic.opcode, &all[..]) {
        ("log", _) => {
            // The library has scaled it up, as it does all that is below the least normal number.
            let scale = 2f64.powi(if arithmetic.operands == Real::F64 { 54 } else { 23 });
            let argument = number(arithmetic.operands.values(operands[0])[0] / scale);
            (format!("log({argument})"), logarithm)
        }
        ("exp", [a]) => (format!("exp({a})"), exponential),
        ("exp", _) => {
            // The library has come as far as two factors of the result.
            let logarithms = operands[..2].iter().map(|bits| arithmetic.operands.values(*bits)[0].ln());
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
        ("cvt", _) => (format!("{} as {}", all.join(" or "), arithmetic.result.name()), overflow),
        (opcode, _) => (format!("{opcode}({})", all.join(", ")), overflow),
    };
    let help = if is_mask {
        "an operand was already infinite: if that is meant, as in a mask, treat that case apart"
    } else {
        help
    };
    (format!("{text} is {} in {}", if is_nan { "NaN" } else { "Inf" }, arithmetic.result.name()), help)
}
