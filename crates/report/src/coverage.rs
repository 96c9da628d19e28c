//! How much of a run was checked, and what that allows culprit to claim.

use crate::{Coverage, Report, words};

/// From this many launches, a percentage is easier to read than the two numbers.
const MANY: u64 = 100;

impl Report {
    /// Whether "no findings" would claim too much: no launch was checked, or part of the run was lost.
    pub fn lacks_coverage(&self) -> bool {
        self.coverage.is_some_and(|coverage| coverage.checked == 0 || self.unchecked.iter().any(|gap| gap.lost))
    }

    /// The share of the launches that were checked, what follows from it, and the one step that would raise it.
    pub fn coverage_line(&self) -> Option<String> {
        let Coverage { launches, checked, inconclusive } = self.coverage?;
        let all = words::counted(launches, "launch");
        let share = match (launches, checked) {
            (0, _) => "no launch".to_owned(),
            _ if checked >= launches => all,
            (..MANY, _) => format!("{} of {all}", words::grouped(checked)),
            _ => {
                format!("{} of {all} ({}%)", words::grouped(checked), u128::from(checked) * 100 / u128::from(launches))
            }
        };
        let loss = match self.unchecked.iter().any(|gap| gap.lost) {
            true if checked >= launches && launches > 0 => ", but lost part of the run",
            _ => "",
        };
        let claim = match (self.findings.is_empty(), self.lacks_coverage()) {
            _ if inconclusive => ", so the result is inconclusive (status 125, unless --allow-unchecked)",
            (true, false) => ": no findings",
            _ => "",
        };
        let with_step = || self.unchecked.iter().filter(|gap| gap.step.is_some());
        let step = with_step().find(|gap| gap.lost).or(with_step().next()).and_then(|gap| gap.step.as_ref());
        let step = step.map(|step| format!("; to check more, {step}")).unwrap_or_default();
        Some(format!("checked {share}{loss}{claim}{step}"))
    }

    /// What stands in place of the findings when there are none.
    pub(crate) fn all_clear(&self) -> String {
        self.coverage_line().unwrap_or_else(|| "no findings".into())
    }
}

#[cfg(test)]
mod tests {
    use crate::{Coverage, Report, Unchecked};

    fn line(checked: u64, launches: u64, unchecked: Vec<Unchecked>) -> String {
        let coverage = Some(Coverage { launches, checked, inconclusive: false });
        Report { coverage, unchecked, ..Report::default() }.coverage_line().unwrap()
    }

    #[test]
    fn no_findings_is_claimed_only_of_a_run_that_was_checked() {
        let skipped = || Unchecked { step: Some("drop --skip-kernel".into()), ..Unchecked::new("`a`", "skipped") };
        let lost = || Unchecked::lost("`b`", "no PTX", "rebuild");
        assert_eq!(line(3, 3, vec![]), "checked 3 launches: no findings");
        assert_eq!(line(0, 0, vec![]), "checked no launch");
        assert_eq!(
            line(1, 2, vec![skipped()]),
            "checked 1 of 2 launches: no findings; to check more, drop --skip-kernel"
        );
        assert_eq!(line(0, 2, vec![skipped()]), "checked 0 of 2 launches; to check more, drop --skip-kernel");
        assert_eq!(
            line(999, 1000, vec![skipped(), lost()]),
            "checked 999 of 1,000 launches (99%); to check more, rebuild"
        );
        assert_eq!(line(1, 1, vec![lost()]), "checked 1 launch, but lost part of the run; to check more, rebuild");
    }
}
