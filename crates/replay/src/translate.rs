//! Puts a finding of the replay's own program in the terms of the program that the case is about.

use super::code::Code;
use super::fields;
use culprit_report::recipe::{self, Held, Recipe, Trial};
use culprit_report::{Buffer, Evidence, Finding, Kind, Site, Topic, words};

/// Nothing is ever mapped below this.
const NULL_PAGES: u64 = 64 << 10;

pub fn address_of(finding: &Finding) -> Option<u64> {
    recipe::address(finding.details.access.as_ref()?.address.as_ref()?)
}

pub fn holder(buffers: &[Buffer], address: u64) -> Option<&Buffer> {
    buffers.iter().find(|buffer| buffer.range().is_some_and(|range| range.contains(&address)))
}

/// `read`, `write` or `atomic`, if it is known.
pub fn operation(finding: &Finding) -> Option<&str> {
    let operation = finding.details.access.as_ref()?.operation.as_str();
    ["read", "write", "atomic"].contains(&operation).then_some(operation)
}

fn verb(finding: &Finding) -> &'static str {
    match operation(finding) {
        Some("read") => "read",
        Some("write") => "wrote",
        Some("atomic") => "made an atomic access",
        _ => "made an access",
    }
}

/// The end of a label.
fn who(finding: &Finding) -> String {
    let known = finding.details.thread.zip(finding.details.block);
    known.map(|(thread, block)| format!(", {}", words::by_thread(thread, block))).unwrap_or_default()
}

/// The error is the name of the unsaved buffer that the finding only shows the lack of.
pub fn translate(finding: &mut Finding, recipe: &Recipe, trial: &Trial, code: &Code) -> Result<(), String> {
    let innermost = finding.details.stack.first().filter(|site| site.file.as_deref() == Some(Site::ACCESSES));
    let displacement = innermost.and_then(|site| code.displacement(site.line?));
    restore_launch(finding, trial);
    let named = finding.details.buffer.as_ref().and_then(Buffer::range);
    let subject = format!("`{}` {}", trial.launch.kernel, verb(finding));
    match recipe.buffers.iter().find(|held| named.is_some() && held.buffer.range() == named) {
        Some(held) if held.is_partial => return Err(held.buffer.name.clone()),
        Some(held) => name_buffer(finding, &subject, held, displacement),
        None => judge_ownerless(finding, &subject, recipe)?,
    }
    Ok(())
}

fn restore_launch(finding: &mut Finding, trial: &Trial) {
    let details = &mut finding.details;
    if details.stack.iter().all(|site| site.known_line().is_none()) {
        (details.location, details.stack) = (None, Vec::new());
    }
    // Whatever speaks of the host is about the replay's own program.
    details.notes.forget(&[Topic::HostCode, Topic::Writer]);
    finding.help.forget(&[Topic::BuildOptions]);
    (details.launch, details.candidates) = (Some(trial.launch.clone()), Vec::new());
    (details.process, details.surfaced, details.history, details.writers) = (None, None, Vec::new(), Vec::new());
    // An access that the checks let through, and that faulted again, is still known only by inference.
    if finding.evidence == Evidence::Observed {
        finding.evidence = Evidence::Replayed;
    }
}

/// `displacement` is how far into the buffer the access's own array seems to start.
fn name_buffer(finding: &mut Finding, subject: &str, held: &Held, displacement: Option<i64>) {
    let (who, address, details) = (who(finding), address_of(finding), &mut finding.details);
    details.buffer = Some(held.buffer.clone());
    let meant = held.buffer.range().and_then(|range| Some(range.start.wrapping_add_signed(displacement?)));
    let is_shared = held.arrays.len() > 1
        || held.arrays.iter().any(|it| it.bytes != held.buffer.bytes || it.name != held.buffer.name);
    let aim = meant.zip(address).filter(|_| is_shared && finding.kind == Kind::OutOfBounds);
    if let Some((aim, address)) = aim.and_then(|(meant, address)| Some((fields::aim(held, meant, address)?, address))) {
        let (name, shape) = (aim.array.name.clone(), &aim.array.shape[..aim.index.len()]);
        let offset = address.wrapping_sub(aim.start) as i64;
        finding.message = format!("{subject} outside `{name}`");
        finding.help.set([format!("check the index into `{name}` against its shape")]);
        details.label = match &aim.index[..] {
            [] => format!("byte {offset} of {}{who}", words::grouped(aim.stored_bytes)),
            [index] => format!("element {index} of {}{who}", shape[0]),
            index => format!("the place of element {index:?} of {shape:?}{who}"),
        };
        details.buffer =
            Some(Buffer { name, bytes: aim.stored_bytes, address: words::address(aim.start), ..held.buffer.clone() });
        details.access.iter_mut().for_each(|access| (access.offset, access.index) = (Some(offset), aim.index.clone()));
    }
}

/// The replay's process has other memory than the program had, so it cannot judge a pointer to none of the buffers. What the
/// case lacks is placed as another device's.
fn judge_ownerless(finding: &mut Finding, subject: &str, recipe: &Recipe) -> Result<(), String> {
    let (who, address, details) = (who(finding), address_of(finding), &mut finding.details);
    let named = details.buffer.as_ref().and_then(Buffer::range);
    let is_ownerless = matches!(finding.kind, Kind::IllegalAccess | Kind::HostPointer | Kind::WrongDevice);
    let Some(address) = address.filter(|address| is_ownerless && *address >= NULL_PAGES) else { return Ok(()) };
    let owner = named.map_or(address, |range| range.start);
    if let Some(missing) = holder(&recipe.missing, owner) {
        return Err(missing.name.clone());
    }
    let freed = holder(&recipe.freed, owner);
    let (kind, what) = match (holder(&recipe.host, address), freed) {
        (Some(_), _) => (Kind::HostPointer, "through a pointer to host memory".into()),
        (None, Some(freed)) => (Kind::UseAfterFree, format!("in `{}` after it was freed", freed.name)),
        (None, None) => (Kind::IllegalAccess, "at an illegal address".into()),
    };
    let help = match kind {
        Kind::HostPointer => "give the kernel device memory, from cudaMalloc or cudaMallocManaged",
        Kind::UseAfterFree => "keep the buffer until the last launch that uses it",
        _ => "check where this pointer came from: it leads to no buffer",
    };
    details.buffer = freed.filter(|_| kind == Kind::UseAfterFree).cloned();
    let offset = details.buffer.as_ref().and_then(Buffer::range).map(|range| address.wrapping_sub(range.start) as i64);
    details.access.iter_mut().for_each(|access| access.offset = offset);
    (details.label, details.notes) = (format!("address {}{who}", words::address(address)), Default::default());
    (finding.kind, finding.message) = (kind, format!("{subject} {what}"));
    finding.help.set([help]);
    Ok(())
}
