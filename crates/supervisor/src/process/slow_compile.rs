//! Notices an instrumented kernel that the driver is slow to compile, since the program would otherwise seem to hang.

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct SlowCompile {
    under_way: Option<(String, Instant)>,
    is_told: bool,
}

impl SlowCompile {
    /// Gives `kernel` back, for a process's first one that has been compiling for too long.
    pub fn look<'a>(&mut self, kernel: Option<&'a str>, now: Instant) -> Option<&'a str> {
        let earlier = self.under_way.take();
        let kernel = kernel.filter(|_| !self.is_told)?;
        let (_, since) = self.under_way.insert(earlier.filter(|it| it.0 == kernel).unwrap_or((kernel.into(), now)));
        self.is_told = now - *since >= PATIENCE;
        self.is_told.then_some(kernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_long_compile_is_told_of() {
        let (mut slow, start) = (SlowCompile::default(), Instant::now());
        let looks = [(0, Some("a")), (9, Some("b")), (12, None), (20, Some("b")), (29, Some("b")), (30, Some("b"))];
        let later = [(45, Some("b")), (50, Some("c")), (90, Some("c"))];
        let reported = looks.into_iter().chain(later).filter_map(|(second, kernel)| {
            slow.look(kernel, start + Duration::from_secs(second)).map(|kernel| (second, kernel))
        });
        assert_eq!(Vec::from_iter(reported), [(30, "b")]);
    }
}
