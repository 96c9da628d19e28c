//! Words what ran away.

use super::Watch;
use super::series::{Moment, Series};
use super::trend::Onset;
use crate::Diagnoser;
use crate::process_state::Queued;
use culprit_report::words::{self, float};
use culprit_report::{Access, Buffer, Change, Finding, Kernel, Kind, Launch, Topic, shape};

const OTHERS_NAMED: usize = 3;

type Runaway<'a> = (&'a Series, &'a Onset<Moment>);

impl Watch {
    /// Those that have been far out, and those of `involved` that have grown much. The first to begin is first.
    fn runaways<'a>(&'a self, diagnoser: &Diagnoser, involved: &[&String]) -> Vec<Runaway<'a>> {
        let onset = |series: &'a Series| {
            let Series { trend, array, .. } = series;
            trend
                .excursion()
                .or(trend.growth().filter(|_| involved.contains(&&array.name(diagnoser))))
                .map(|onset| (series, onset))
        };
        let mut all = Vec::from_iter(self.trusted().filter_map(onset));
        // Of two that one kernel moved, the one that feeds the other jumps further.
        let jump = |(_, onset): &Runaway| onset.moment.extreme.0.abs() / onset.before;
        all.sort_by(|a, b| {
            a.1.moment
                .count
                .cmp(&b.1.moment.count)
                .then(jump(b).total_cmp(&jump(a)))
                .then(a.0.array.view.span.start.cmp(&b.0.array.view.span.start))
        });
        all
    }

    /// The warning, for the array that went first.
    pub fn finding(&self, diagnoser: &Diagnoser, involved: &[&String]) -> Option<Finding> {
        let all = self.runaways(diagnoser, involved);
        let (&(series, onset), others) = all.split_first()?;
        let (view, (first, address)) = (&series.array.view, onset.moment.extreme);
        let (name, (when, launches)) = (series.array.name(diagnoser), diagnoser.date(&onset.moment));
        let index = index_of(series, address);
        let verb = verb(first);
        let mut finding = Finding::new(Kind::Runaway, format!("`{name}` {verb} {when}")).warning();
        finding.details.label =
            format!("`{name}{index:?}` became {}; the array had stayed within ±{}", float(first), float(onset.before));
        if let Some((value, at)) = series.latest.filter(|(value, _)| float(*value) != float(first)) {
            let since = if value.is_finite() { "it has since reached" } else { "it now holds" };
            finding = finding.note(format!("{since} {}, at {:?}", float(value), index_of(series, at)));
        }
        if !others.is_empty() {
            let describe = |(series, onset): &Runaway| {
                format!("`{}` {}", series.array.name(diagnoser), diagnoser.date(&onset.moment).0)
            };
            let named = Vec::from_iter(others.iter().take(OTHERS_NAMED).map(describe)).join("; ");
            let more = others
                .len()
                .checked_sub(OTHERS_NAMED)
                .filter(|more| *more > 0)
                .map(|more| format!("; and {more} more"));
            finding = finding.note(format!("others followed: {named}{}", more.unwrap_or_default()));
        }
        if !onset.moment.is_exact {
            finding = finding.note("to save time culprit did not look after every launch, so the kernel is the one that raised this array before");
        }
        finding = finding.help(match (first.is_finite(), onset.rises) {
            (false, _) => "to find the line that made it, use `culprit check --for nan`",
            (true, 1) => "look there for a division by nearly zero, or too large a time step; if the value only marks an unused element, all is well",
            (true, _) => "values that multiply at each step mean that a simulation is unstable: try a smaller time step",
        });

        let details = &mut finding.details;
        let allocated = series
            .array
            .buffer
            .as_ref()
            .filter(|it| it.internal.is_none())
            .and_then(|it| diagnoser.site_of(&it.allocated));
        let (bytes, address) = (view.stored_bytes(), words::address(view.span.start));
        details.buffer = Some(Buffer { name: name.clone(), bytes, address, allocated, freed: None });
        details.access = Some(Access { index: index.iter().map(|it| *it as i64).collect(), ..Access::default() });
        details.changes = all
            .iter()
            .map(|(it, _)| Change {
                array: it.array.name(diagnoser),
                what: Kind::Runaway.as_str().into(),
                ..Change::default()
            })
            .collect();
        match (&launches[..], &onset.moment.suspects[..]) {
            ([launch], [[work, _]]) => {
                let kernel = Kernel { name: launch.kernel.clone(), ..Kernel::default() };
                details.kernel = assignment(launch).is_none().then_some(kernel);
                details.location = diagnoser.place_of_kernel(work).or(launch.location.clone());
                details.launch = Some(launch.clone());
            }
            _ => details.candidates = launches,
        }
        Some(finding)
    }

    /// Dates the blow-up that came before an error, and gives the warning for it.
    pub fn mention(&self, diagnoser: &Diagnoser, error: &mut Finding) -> Option<Finding> {
        error.details.notes.forget(&[Topic::Runaway]);
        error.details.changes.retain(|change| change.what != Kind::Runaway.as_str());
        let warning = self.finding(diagnoser, &error.arrays_involved())?;
        let (&(series, onset), details) =
            (self.runaways(diagnoser, &error.arrays_involved()).first()?, &mut error.details);
        let (name, when) = (series.array.name(diagnoser), diagnoser.date(&onset.moment).0);
        let after = details.notes.iter().take_while(|note| note.is(Topic::CameFrom)).count();
        details.notes.insert(
            after,
            Topic::Runaway.says(format!(
                "`{name}` {} first, {when}: {}",
                verb(onset.moment.extreme.0),
                warning.details.label
            )),
        );
        details.changes.splice(..0, warning.details.changes.iter().cloned());
        if details.came_from.iter().any(|datum| datum.is_float()) && error.kind != Kind::NonFinite {
            let kernel = warning.details.kernel.as_ref().map(|it| format!(", or look at `{}`", it.name));
            let what = if error.kind == Kind::DeviceAssert { "assert failed" } else { "index did" };
            let help = format!(
                "the simulation blew up before this {what}: try a smaller time step{}",
                kernel.unwrap_or_default()
            );
            let first = onset.moment.extreme.0;
            let help = if first.is_finite() {
                help
            } else {
                format!(
                    "this is only a symptom: `culprit check --for nan` finds the line that made the {} {when}",
                    float(first.abs())
                )
            };
            error.help.replace_first([Topic::CameFrom.says(help)]);
        }
        Some(warning)
    }
}

fn verb(first: f64) -> &'static str {
    if first.is_nan() {
        "turned NaN"
    } else if first.is_infinite() {
        "turned Inf"
    } else {
        "ran away"
    }
}

/// Taichi launches a kernel of its own for Python's `field[index] = value`.
fn assignment(launch: &Launch) -> Option<String> {
    let place = launch.location.as_ref().filter(|_| launch.kernel.starts_with("snode_writer_"))?;
    Some(format!("the assignment {}", place.at()))
}

/// Less a vector's component.
fn index_of(series: &Series, address: u64) -> Vec<u64> {
    let view = &series.array.view;
    let (rows, components) = shape::rows(&view.shape);
    shape::unravel(view.element_at(address).unwrap_or_default() / components, rows)
}

impl Diagnoser<'_> {
    /// ``in call 62 of `advect` ``, and the launches that this means.
    fn date(&self, moment: &Moment) -> (String, Vec<Launch>) {
        let describe = |[first, last]: &[Queued; 2]| {
            let launch = self.describe_queued(first, first.nodes().last()?);
            Some(Launch {
                last_number: Some(last.number).filter(|it| *it != first.number),
                arguments: Vec::new(),
                ..launch
            })
        };
        let launches = Vec::from_iter(moment.suspects.iter().filter_map(describe));
        let mut places = Vec::from_iter(launches.iter().map(|it| assignment(it).unwrap_or_else(|| it.which())));
        places.dedup();
        places.extend(moment.copy.as_ref().map(|copy| self.call(copy, None, "").describe()));
        let more = if places.len() > OTHERS_NAMED { ", or near them" } else { "" };
        places.truncate(OTHERS_NAMED);
        (
            if places.is_empty() { "between two launches".into() } else { format!("in {}{more}", places.join(" or ")) },
            launches,
        )
    }

    /// The loop or the definition of a framework's kernel.
    fn place_of_kernel(&self, work: &Queued) -> Option<culprit_report::Site> {
        let labelled = work.nodes().last()?.kernel.labelled.as_ref().filter(|it| !it.label.file.is_empty())?;
        let (file, line) = if let [(file, line)] = &labelled.loops[..] {
            (file, *line)
        } else {
            (&labelled.label.file, labelled.label.line)
        };
        Some(self.annotated_site(file, line, &labelled.label.kernel))
    }
}
