//! Tells from the source whether a host access is the reading of a flag.
//!
//! How often it is repeated would not tell: if the GPU is quick, a loop that waits for it reads only once.

use crate::source::words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Polling {
    No,
    /// It is volatile or atomic, or the source cannot tell.
    Perhaps,
    /// It is that, and in a loop.
    Yes,
}

/// `line` counts from 1.
pub fn of_line(source: &str, line: u32) -> Polling {
    let lines: Vec<&str> = source.lines().map(|line| line.split("//").next().unwrap_or_default().trim()).collect();
    let index = (line as usize).saturating_sub(1);
    let Some(own) = lines.get(index) else { return Polling::Perhaps };
    let is_atomic = words(own).any(|word| word.starts_with("__atomic") || ["load", "atomic_load"].contains(&word));
    let is_fresh = is_atomic || lines.iter().enumerate().any(|(at, line)| declares_fresh(line, own, at == index));
    let near = &lines[index.saturating_sub(3)..lines.len().min(index + 4)];
    let loops = near.iter().any(|line| words(line).any(|word| word == "while" || word == "break"));
    match () {
        _ if is_idle_loop(own) || (is_fresh && loops) => Polling::Yes,
        _ if is_fresh => Polling::Perhaps,
        _ => Polling::No,
    }
}

/// `while (...);`, or the same with a body that only rests.
fn is_idle_loop(line: &str) -> bool {
    let rests = ["sleep", "yield", "pause"].iter().any(|word| line.contains(word));
    let is_empty = [");", "){}"].iter().any(|end| line.replace(' ', "").ends_with(end));
    let calls_cuda = line.contains("<<<") || words(line).any(|word| word.starts_with("cuda"));
    words(line).next() == Some("while") && !line.starts_with('}') && !calls_cuda && (rests || is_empty)
}

/// Whether `line` makes something that `access` uses a pointer to volatile or atomic data, or such a member.
fn declares_fresh(line: &str, access: &str, is_same_line: bool) -> bool {
    let starts = ["volatile", "atomic<", "atomic_ref"].into_iter().flat_map(|word| line.match_indices(word));
    starts.filter_map(|(at, _)| line[at..].split([';', '=', ')', '(', '[']).next()).any(|declaration| {
        let is_pointer = declaration.contains(['*', '&']) || declaration.starts_with("atomic_ref");
        let is_used = |name: &str| match is_pointer {
            true => words(access).any(|word| word == name),
            false => access.split(['.', '>']).skip(1).any(|rest| words(rest).next() == Some(name)),
        };
        // A cast names nothing itself, but may be what a variable is given.
        let is_address = |(_, right): &(&str, &str)| !right.trim_start().starts_with('*') && !right.contains('[');
        let assigned = line.split_once('=').filter(is_address).and_then(|(left, _)| words(left).last());
        let names = declaration.split(',').filter_map(|part| words(part).last()).chain(assigned.filter(|_| is_pointer));
        let is_type = |name: &&str| ["int", "unsigned", "float", "long", "char", "bool", "double"].contains(name);
        (is_pointer && is_same_line) || names.filter(|name| !is_type(name)).any(is_used)
    })
}

#[cfg(test)]
mod tests {
    use super::Polling::*;

    #[test]
    fn only_a_volatile_or_atomic_read_or_an_idle_loop_is_polling() {
        let cases = [
            ("while (!*flag) {}", Yes),
            ("while (*flag == 0) usleep(10);", Yes),
            ("volatile int *flag = mapped;\ndo {\nseen = *flag;", Perhaps),
            ("volatile int *flag = mapped;\nwhile (!seen) {\nseen = *flag;", Yes),
            ("auto flag = (volatile int *)mapped;\nif (*flag) break;", Yes),
            ("struct Box { volatile int done; };\nif (box->done) use();", Perhaps),
            ("int seen = *(volatile int *)mapped;", Perhaps),
            ("while (flag.load() == 0) count++;", Yes),
            ("seen = *(volatile int *)mapped;\nseen = results[0];", No),
            ("volatile float sink = results[3];", No),
            ("volatile int *flag;\nint first = results[0];", No),
            ("do {\nrelax<<<1, 1>>>(changed);\n} while (*changed);", No),
            ("while (*residual > 1e-6) {", No),
        ];
        for (source, expected) in cases {
            assert_eq!(super::of_line(source, source.lines().count() as u32), expected, "{source}");
        }
    }
}
