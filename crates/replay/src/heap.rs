//! A kernel that allocates, and then uses a null that was none of its arguments, has most likely been refused.

use culprit_instrument::KernelNeeds;
use culprit_report::{Evidence, Finding, Kind, PointerOrigin, Remark, Site, Topic, recipe};

/// An index into a null pointer stays below this, and no buffer lies there.
const NEAR_NULL: u64 = 1 << 32;

/// What a kernel does with `malloc` and `new`.
pub struct HeapUse {
    allocates: bool,
    allocations: Vec<Site>,
    /// The lines that access nothing but what those gave, with no test for null.
    unguarded: Vec<Site>,
    /// Whether any access does that.
    has_unguarded: bool,
}

impl HeapUse {
    pub fn new(needs: &KernelNeeds, source: impl Fn(&str, u32) -> Option<String>) -> Self {
        let site = |(file, line): &(String, u32)| Site {
            file: Some(file.clone()),
            line: Some(*line),
            source: source(file, *line),
            ..Site::default()
        };
        let [allocations, unguarded] =
            [&needs.allocations, &needs.unguarded].map(|lines| lines.iter().map(site).collect());
        Self { allocates: needs.allocates, allocations, unguarded, has_unguarded: needs.has_unguarded }
    }

    /// For a fault whose address or line is known.
    pub fn blame_null(&self, finding: &mut Finding) {
        let access = finding.details.access.as_ref();
        let address = access.and_then(|access| recipe::address(access.address.as_ref()?));
        let used = finding.details.location.clone().unwrap_or_default();
        // A dump has no address when the access was its kernel's last instruction.
        let is_unguarded = || self.unguarded.iter().any(|it| (&it.file, it.line) == (&used.file, used.line));
        let is_null = match finding.kind {
            Kind::NullPointer => finding.details.pointer_origin == Some(PointerOrigin::Unknown),
            Kind::IllegalAccess => {
                finding.details.buffer.is_none() && address.map_or_else(is_unguarded, |it| it < NEAR_NULL)
            }
            _ => false,
        };
        if is_null && self.allocates {
            self.blame(finding, Some(&used), address.is_some() || finding.kind == Kind::NullPointer);
        }
    }

    /// For a fault of which nothing is known, but that the launch has no bad access when it starts with an empty heap.
    pub fn blame_unguarded(&self, finding: &mut Finding) {
        if finding.kind == Kind::IllegalAccess && finding.details.stack.is_empty() && self.has_unguarded {
            finding.details.notes.forget(&[Topic::NotReplayed, Topic::LineUnknown]);
            let note = "it never tests what it allocates, and did not fail when it was replayed with an empty heap";
            finding.details.notes.push(note);
            self.blame(finding, None, false);
        }
    }

    fn blame(&self, finding: &mut Finding, used: Option<&Site>, saw_null: bool) {
        let kernel = finding.details.kernel.as_ref().map_or("a kernel".into(), |kernel| format!("`{}`", kernel.name));
        finding.message = match saw_null {
            false => format!("{kernel} probably used a null pointer from a full device heap"),
            true => format!("{kernel} used a null pointer, probably because the device heap was full"),
        };
        (finding.kind, finding.evidence) = (Kind::HeapExhausted, Evidence::Inferred);
        let help = [
            "test the result of malloc and new, free what the kernel allocates, or raise the limit before the first launch \
             with cudaDeviceSetLimit(cudaLimitMallocHeapSize, bytes); the default is 8 MiB",
            "`culprit check` shows which lines hold the heap",
        ];
        finding.help.replace_first(help);
        // Of several allocations, the last one before the access.
        let first_use = used.or(self.unguarded.first());
        let is_before = |site: &&Site| first_use.is_some_and(|used| used.file == site.file && site.line <= used.line);
        let last_before = self.allocations.iter().filter(is_before).max_by_key(|site| site.line);
        if let Some(site) = last_before.or(self.allocations.first()) {
            let label = std::mem::replace(&mut finding.details.label, "this gives null when the heap is full".into());
            let note = used.map(|used| format!("the null pointer was used {}: {label}", used.at()));
            finding.details.notes.splice(..0, note.map(Remark::from));
            finding.details.location = Some(site.clone());
        }
    }
}
