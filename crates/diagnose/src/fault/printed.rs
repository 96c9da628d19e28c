//! A failed assert, from the line that the driver printed for it.

use culprit_images::cubin::Frame;
use culprit_images::dump::{Assertion, Exception, Fault};

/// Reads ``file:line: function: block: [x,y,z], thread: [x,y,z] Assertion `text` failed.``
pub fn fault(line: &str, threads: usize) -> Option<Fault> {
    let (place, rest) = line.split_once(": block: [")?;
    let (block, rest) = rest.split_once("], thread: [")?;
    let (thread, rest) = rest.split_once("] Assertion `")?;
    let text = rest.rsplit_once("` failed").map_or(rest, |(text, _)| text);
    let triple = |text: &str| {
        text.split(',').map(|part| part.trim().parse().ok()).collect::<Option<Vec<u32>>>()?.try_into().ok()
    };
    // Both the path and the function may hold colons.
    let (file, number, function) = place.match_indices(':').find_map(|(at, _)| {
        let (number, function) = place[at + 1..].split_once(": ")?;
        Some((&place[..at], number.parse().ok()?, function))
    })?;
    let (file, line) = (Some(file.to_owned()), Some(number));
    Some(Fault {
        exception: Exception::Assertion,
        pc_is_exact: true,
        frames: vec![Frame { function: bare_name(function).into(), file: file.clone(), line, inlined: false }],
        block: triple(block),
        thread: triple(thread),
        threads,
        assertion: Some(Assertion { text: Some(text.into()), file, line, function: Some(function.into()) }),
        ..Fault::default()
    })
}

/// `sim::fill`, from `void sim::fill(T *, int) [with T = float]`.
fn bare_name(function: &str) -> &str {
    let head = function.split('(').next().unwrap_or_default();
    head.rsplit([' ', '*', '&']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_line_is_read() {
        let line = "C:/a:b/k.cu:38: void sim::check(const T *) [with T = int]: block: [3,0,0], thread: [9,1,0] \
                    Assertion `x[i] < n && \"`bad`\"` failed.\n";
        let fault = fault(line, 9).unwrap();
        let frame = &fault.frames[0];
        assert_eq!(
            (frame.function.as_str(), frame.file.as_deref(), frame.line),
            ("sim::check", Some("C:/a:b/k.cu"), Some(38))
        );
        assert_eq!((fault.block, fault.thread), (Some([3, 0, 0]), Some([9, 1, 0])));
        assert_eq!(fault.assertion.unwrap().text.unwrap(), "x[i] < n && \"`bad`\"");
    }
}
