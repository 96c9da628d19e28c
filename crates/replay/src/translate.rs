//! Puts a finding of the replay's own program in the terms of the program that the case is about.

use super::code::{ACCESSES, Code};
use super::fields;
use culprit_report::recipe::{self, Held, Recipe, Trial};
use culprit_report::{Buffer, Evidence, Finding, Kind, Site, words};

/// Nothing is ever mapped below this.
const NULL_PAGES: u64 = 64 << 10;

pub fn address_of(finding: &Finding) -> Option<u64> {
    recipe::address(finding.details.access.as_ref()?.address.as_ref()?)
}

pub fn holder(buffers: &[Buffer], address: u64) -> Option<&Buffer> {
    buffers.iter().find(|buffer| buffer.range().is_some_and(|range| range.contains(&address)))
}

pub fn verb(finding: &Finding) -> &'static str {
    match finding.details.access.as_ref().map(|access| access.operation.as_str()) {
        Some("read") => "read",
        Some("write") => "wrote",
        Some("atomic") => "made an atomic access",
        _ => "made an access",
    }
}

/// `by thread (9,0,0) of block (3,0,0)`, with whatever follows.
fn who(finding: &Finding) -> String {
    finding.details.label.find("by thread").map(|at| format!(", {}", &finding.details.label[at..])).unwrap_or_default()
}

/// The error is the name of the unsaved buffer that the finding only shows the lack of.
pub fn translate(finding: &mut Finding, recipe: &Recipe, trial: &Trial, code: &Code) -> Result<(), String> {
    let innermost = finding.details.stack.first().filter(is_numbered);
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

/// Whether its line is only the number of an access, which stands in for a kernel's missing lines.
fn is_numbered(site: &&Site) -> bool {
    site.file.as_deref() == Some(ACCESSES)
}

fn restore_launch(finding: &mut Finding, trial: &Trial) {
    let (kernel, details) = (&trial.launch.kernel, &mut finding.details);
    // Whatever speaks of the host is about the replay's own program.
    let lacks_lines = details.stack.iter().all(|site| site.line.is_none() || is_numbered(&site));
    if lacks_lines {
        (details.location, details.stack) = (None, Vec::new());
    }
    details
        .notes
        .retain(|note| !["culprit", "allocated", "written by", ACCESSES].iter().any(|word| note.contains(word)));
    finding.help.retain(|help| !help.contains("-g ") && !help.contains("-lineinfo"));
    (details.launch, details.candidates) = (Some(trial.launch.clone()), Vec::new());
    (details.process, details.surfaced, details.history, details.writers) = (None, None, Vec::new(), Vec::new());
    if let Some(own) = &mut details.kernel {
        finding.message = finding.message.replace(&format!("`{}`", own.name), &format!("`{kernel}`"));
        own.name.clone_from(kernel);
    }
    for (number, argument) in (1..).zip(&trial.launch.arguments).filter(|(_, it)| !it.name.starts_with('#')) {
        for text in finding.help.iter_mut().chain([&mut finding.message]) {
            *text = text.replace(&format!("argument {number} "), &format!("`{}` ", argument.name));
        }
    }
    // An access that the checks let through, and that faulted again, is still known only by inference.
    if finding.evidence == Evidence::Observed {
        finding.evidence = Evidence::Replayed;
    }
}

/// `displacement` is how far into the buffer the access's own array seems to start.
fn name_buffer(finding: &mut Finding, subject: &str, held: &Held, displacement: Option<i64>) {
    let (who, address, details) = (who(finding), address_of(finding), &mut finding.details);
    let known_as = details.buffer.replace(held.buffer.clone()).map(|it| format!("`{}`", it.name)).unwrap_or_default();
    for text in finding.help.iter_mut().chain([&mut finding.message]) {
        *text = text.replace(&known_as, &format!("`{}`", held.buffer.name));
    }
    let meant = held
        .buffer
        .range()
        .zip(displacement)
        .map(|(range, displacement)| range.start.wrapping_add_signed(displacement));
    let is_shared = held.arrays.len() > 1
        || held.arrays.iter().any(|it| it.bytes != held.buffer.bytes || it.name != held.buffer.name);
    let aim = meant.zip(address).filter(|_| is_shared && finding.kind == Kind::OutOfBounds);
    if let Some((aim, address)) = aim.and_then(|(meant, address)| Some((fields::aim(held, meant, address)?, address))) {
        let (name, shape) = (aim.array.name.clone(), &aim.array.shape[..aim.index.len()]);
        let offset = address.wrapping_sub(aim.start) as i64;
        finding.message = format!("{subject} outside `{name}`");
        finding.help = vec![format!("check the index into `{name}` against its shape")];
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
    let (kind, what, help) = match (holder(&recipe.host, address), freed) {
        (Some(_), _) => (
            Kind::HostPointer,
            "through a pointer to host memory".into(),
            "give the kernel device memory, from cudaMalloc or cudaMallocManaged",
        ),
        (None, Some(freed)) => (
            Kind::UseAfterFree,
            format!("in `{}` after it was freed", freed.name),
            "keep the buffer until the last launch that uses it",
        ),
        (None, None) => (
            Kind::IllegalAccess,
            "at an illegal address".into(),
            "check where this pointer came from: it leads to no buffer",
        ),
    };
    details.buffer = freed.filter(|_| kind == Kind::UseAfterFree).cloned();
    let offset = details.buffer.as_ref().and_then(Buffer::range).map(|range| address.wrapping_sub(range.start) as i64);
    details.access.iter_mut().for_each(|access| access.offset = offset);
    (details.label, details.notes) = (format!("address {}{who}", words::address(address)), Vec::new());
    (finding.kind, finding.message, finding.help) = (kind, format!("{subject} {what}"), vec![help.into()]);
    Ok(())
}
