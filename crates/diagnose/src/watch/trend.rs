//! Decides from one array's sizes over time whether it has run away, and since when.
//!
//! Its size is the largest magnitude in it. Its clock is the number of times that the size has changed, since the launches
//! that leave it alone say nothing of how fast it grows.

use std::collections::VecDeque;

/// Below this size an array is at rest: rounding errors can jump by any factor when something first moves it.
const REST: f64 = 1e-4;
/// A runaway is this many times the larger of one and its size some changes ago.
const FAR: f64 = 1e4;
/// Nothing but a blow-up gets this far.
const VERY_FAR: f64 = 1e9;
/// In pascals, more than an impact gives a liquid. A clamped array must pass this too.
const HIGHEST_PRESSURE: f64 = 3e7;
/// How many changes ago, at most. It is never more than half of those since rest, in which steady growth gains little.
const WINDOW: usize = 32;
/// In these first steps after rest, a program is still setting its arrays up.
const SET_UP_STEPS: u64 = 4;
/// For how many steps it must stay out. An impact gives forces that are far out too, but they come back.
const STEPS_OUT: u64 = 256;
const STEPS_VERY_FAR_OUT: u64 = 16;
/// A rise is a new record of at least this factor. Rises belong together if no more changes than this lie between them.
const RISE: f64 = 1.25;
const PAUSE: u64 = 3;
/// A rise of this factor begins the trouble, whatever small ones came just before.
const LEAP: f64 = 100.0;
/// Rises of this factor in all explain a fault that has been traced to the array.
const GROWN: f64 = 10.0;
/// Memory that was never written holds such sizes.
const GARBAGE: f64 = 1e30;

/// The first of some rises in a row. `T` is what the caller knows of a moment.
#[derive(Clone)]
pub struct Onset<T> {
    pub moment: T,
    /// The greatest size before it.
    pub before: f64,
    pub rises: u32,
}

struct Excursion {
    limit: f64,
    /// The step at which it last went out or came back.
    since: u64,
    is_out: bool,
}

pub struct Trend<T> {
    /// Its least value has stayed at zero, or at one rounding error from it. Such an array, like a fluid's pressure, holds little but
    /// such errors until something touches it, and then stays high.
    is_clamped: bool,
    floor: f64,
    /// Infinite for a NaN too.
    size: f64,
    /// The greatest finite size so far, after each of the last changes since rest.
    records: VecDeque<f64>,
    record: f64,
    changes: u64,
    last_rise: u64,
    rose_when_set_up: bool,
    step: u64,
    first_step: Option<u64>,
    left_rest: Option<u64>,
    onset: Option<Onset<T>>,
    excursion: Option<Excursion>,
}

impl<T> Default for Trend<T> {
    fn default() -> Self {
        Self {
            is_clamped: true,
            floor: 0.0,
            size: 0.0,
            records: VecDeque::new(),
            record: 0.0,
            changes: 0,
            last_rise: 0,
            rose_when_set_up: false,
            step: 0,
            first_step: None,
            left_rest: None,
            onset: None,
            excursion: None,
        }
    }
}

impl<T> Trend<T> {
    pub fn add_least(&mut self, least: f64) {
        self.is_clamped &= least.abs() < 1.0 && (self.floor == 0.0 || least == 0.0 || least == self.floor);
        self.floor = if least == 0.0 { self.floor } else { least };
    }

    /// `step` counts the rounds of the program's loop. `moment` is called only if this may be when the trouble began.
    pub fn add(&mut self, step: u64, size: f64, moment: impl FnOnce() -> T) {
        let is_young = step < *self.first_step.get_or_insert(step) + SET_UP_STEPS;
        self.step = step;
        if std::mem::replace(&mut self.size, size) != size && !(is_young && size >= GARBAGE) {
            self.change(moment);
        }
        if let Some(excursion) = &mut self.excursion {
            let is_out = size >= excursion.limit;
            if std::mem::replace(&mut excursion.is_out, is_out) != is_out {
                excursion.since = step;
            } else if !is_out && step > excursion.since + STEPS_VERY_FAR_OUT {
                (self.excursion, self.onset) = (None, None);
            }
        }
    }

    fn change(&mut self, moment: impl FnOnce() -> T) {
        let (size, before) = (self.size, self.record);
        self.changes += 1;
        let is_set_up = self.left_rest.is_some_and(|since| self.step >= since + SET_UP_STEPS);
        let is_rise = before > 0.0 && size >= RISE * before;
        // A rise that only set the array up does not begin what follows.
        let is_over = self.changes > self.last_rise + PAUSE || !(is_rise || self.rose_when_set_up);
        self.onset.take_if(|_| is_over && self.excursion.is_none());
        if is_rise {
            self.rose_when_set_up = is_set_up;
            let is_leap = |onset: &Onset<T>| size >= LEAP * before && before < LEAP * onset.before;
            self.onset.take_if(|onset| self.excursion.is_none() && is_leap(onset));
            self.onset.get_or_insert_with(|| Onset { moment: moment(), before, rises: 0 }).rises += 1;
            self.last_rise = self.changes;
        }
        let earlier = self.records.get(self.records.len().saturating_sub((self.records.len() / 2).clamp(1, WINDOW)));
        let limit = earlier.map(|earlier| FAR * earlier.max(1.0)).filter(|limit| size >= *limit);
        if let (Some(limit), true) = (limit, is_set_up && self.onset.is_some()) {
            self.excursion.get_or_insert(Excursion { limit: limit / 10.0, since: self.step, is_out: true });
        }
        self.record = if size.is_finite() { before.max(size) } else { before };
        if self.record >= REST {
            self.left_rest.get_or_insert(self.step);
            crate::process_state::push_bounded(&mut self.records, 2 * WINDOW, self.record);
        }
    }

    /// Whether it has run away for sure. With `is_over`, there will be no more to see.
    pub fn has_run_away(&self, is_over: bool) -> bool {
        let Some((excursion, onset)) = self.excursion.as_ref().filter(|it| it.is_out).zip(self.onset.as_ref()) else {
            return false;
        };
        let is_very_far = self.size >= VERY_FAR * onset.before.max(1.0);
        if self.is_clamped && self.size < HIGHEST_PRESSURE {
            return false;
        }
        let steps = match is_over {
            // One last kernel may put its result in other units.
            true if onset.rises > 1 || self.size.is_infinite() => 0,
            true => 1,
            false if is_very_far => STEPS_VERY_FAR_OUT,
            false => STEPS_OUT,
        };
        self.step >= excursion.since + steps
    }

    /// When it began to go far out, if it has lately been there.
    pub fn excursion(&self) -> Option<&Onset<T>> {
        self.excursion.as_ref().and(self.onset.as_ref())
    }

    /// The same for a smaller growth, which counts if a fault has been traced to the array.
    pub fn growth(&self) -> Option<&Onset<T>> {
        self.onset.as_ref().filter(|onset| self.size.max(self.record) >= GROWN * onset.before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step at which it is said to have begun.
    fn verdict(steps: u64, size: impl Fn(f64) -> f64) -> Option<u64> {
        let mut trend = Trend { is_clamped: false, ..Trend::default() };
        for step in 0..steps {
            trend.add(step, size(step as f64), || step);
            if trend.has_run_away(step + 1 == steps) {
                return trend.excursion().map(|onset| onset.moment);
            }
        }
        None
    }

    #[test]
    fn a_blow_up_is_dated_to_its_first_rise() {
        assert_eq!(verdict(60, |t| (1.0 + t / 100.0) * 3f64.powf((t - 39.0).max(0.0))), Some(40));
        assert_eq!(verdict(60, |t| if t < 30.0 { t } else { 1e7 }), Some(30));
        assert_eq!(verdict(9000, |t| if t < 7.0 { t * t } else { 1e7 + t }), Some(7));
        assert_eq!(verdict(60, |t| if t < 59.0 { 2.0 } else { f64::INFINITY }), Some(59));
        assert_eq!(verdict(32, |t| 1e-9 * 3f64.powf(t + 1.0)), Some(1));
    }

    #[test]
    fn a_rise_in_the_set_up_is_not_its_beginning() {
        assert_eq!(verdict(60, |t| [0.2, 0.3, 0.29].get(t as usize).map_or(9f64.powf(t - 2.0), |it| *it)), Some(3));
    }

    #[test]
    fn rest_and_steady_growth_are_no_runaway() {
        assert_eq!(verdict(5000, |t| 1e3 * t), None);
        assert_eq!(verdict(5000, |t| t.powi(4)), None);
        assert_eq!(verdict(500, |t| 1.1f64.powf(t)), None);
        assert_eq!(verdict(2000, |t| if t < 500.0 { 1e-12 * (t % 3.0) } else { 1e6 * (t - 499.0).min(50.0) }), None);
    }

    #[test]
    fn a_pressure_that_rises_from_rounding_errors_must_go_very_far() {
        // An approximate division of the rest density by itself gives 1 + 2⁻²³, and so a floor of 0.04 Pa.
        let cases = [(0.0, 0.0, 4e5, false), (0.04, 0.0, 4e5, false), (0.0, 0.0, 1e12, true), (0.0, -1e-4, 4e5, true)];
        for (floor, drift, level, is_runaway) in cases {
            let mut trend = Trend::default();
            for step in 0..900 {
                trend.add_least(if step == 0 { 0.0 } else { floor + drift * step as f64 });
                trend.add(step, if step < 130 { 0.04 + step as f64 / 1e4 } else { level }, || step);
            }
            assert_eq!(trend.has_run_away(true), is_runaway);
        }
    }

    #[test]
    fn nor_are_set_up_an_impact_and_a_change_of_units() {
        assert_eq!(verdict(500, |t| [f64::INFINITY, 1.0, 2e11][(t as usize).min(2)]), None);
        assert_eq!(verdict(500, |t| if (100.0..150.0).contains(&t) { 1e6 } else { 9.8 }), None);
        assert_eq!(verdict(500, |t| if t < 499.0 { 1.0 } else { 1e9 }), None);
        assert_eq!(verdict(500, |t| if t > 50.0 && t % 9.0 == 0.0 { 1e30 } else { 1.0 + t % 2.0 }), None);
    }
}
