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
    let (before, after) = (&lines[index.saturating_sub(3)..index], &lines[index + 1..lines.len().min(index + 4)]);
    let is_of_loop = |line: &&str| words(line).any(|word| word == "while" || word == "break");
    // A loop that queues work goes round until it converges, and does not wait for a flag.
    let queues = |line: &&str| line.contains("<<<") || line.contains("Async") || line.contains("Launch");
    let body_queues = queues(own)
        || (own.ends_with('{') && after.iter().take_while(|line| !line.starts_with('}')).any(queues))
        || (own.starts_with('}') && before.iter().rev().take_while(|line| !line.starts_with("do")).any(queues));
    let loops = !body_queues && before.iter().chain([own]).chain(after).any(is_of_loop);
    match () {
        _ if is_idle_loop(own) || (is_fresh && loops) => Polling::Yes,
        _ if is_fresh => Polling::Perhaps,
        _ => Polling::No,
    }
}

/// `while (...);`, or the same with a body that only rests.
fn is_idle_loop(line: &str) -> bool {
    let mut depth = 0;
    let ends_condition = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ')' && depth == 0
    };
    let Some((_, body)) = line.strip_prefix("while").and_then(|rest| rest.split_once(ends_condition)) else {
        return false;
    };
    let rests = |statement: &str| ["sleep", "yield", "pause"].iter().any(|word| statement.contains(word));
    body.ends_with([';', '}']) && body.split(';').all(|statement| rests(statement) || words(statement).next().is_none())
}

/// Whether `line` makes something that `access` uses a pointer to volatile or atomic data, or such a member.
fn declares_fresh(line: &str, access: &str, is_same_line: bool) -> bool {
    let starts = ["volatile", "atomic<", "atomic_ref"].into_iter().flat_map(|word| line.match_indices(word));
    let is_devices = ["__global__", "__device__", "__shared__"].iter().any(|word| line.contains(word));
    starts.filter(|_| !is_devices).any(|(at, _)| {
        let declaration = line[at..].split([';', '=', ')', '(', '[']).next().unwrap_or_default();
        let is_pointer = declaration.contains(['*', '&']) || declaration.starts_with("atomic_ref");
        let is_used = |name: &str| match is_pointer {
            true => words(access).any(|word| word == name),
            false => access.split(['.', '>']).skip(1).any(|rest| words(rest).next() == Some(name)),
        };
        // A cast names nothing itself, but may be what a variable is given.
        let assignment = line[..at].rsplit(';').next().and_then(|statement| statement.split_once('='));
        let is_address = |(_, right): &(&str, &str)| is_pointer && !right.contains('*') && !right.contains("((");
        let assigned = assignment.filter(is_address).and_then(|(left, _)| words(left).last());
        let names = declaration.split(',').filter_map(|part| words(part).last()).chain(assigned);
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
            ("while (*changed) relax();", No),
            ("__global__ void relax(volatile int *changed);\nwhile (true) {\nif (*changed) break;", No),
            ("volatile int *changed;\ndo {\nrelax<<<1, 1>>>(changed);\n} while (*changed);", Perhaps),
            ("while (*residual > 1e-6) {", No),
        ];
        for (source, expected) in cases {
            assert_eq!(super::of_line(source, source.lines().count() as u32), expected, "{source}");
        }
    }
}
