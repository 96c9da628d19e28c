//! Picks names out of CUDA C++ source text. Debug information lacks them, and a miss only costs a name.

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The names and the numbers in a text.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_name_part(c)).filter(|word| !word.is_empty())
}

/// The one variable that a line of Python assigns to.
pub fn python_target(line: &str) -> Option<&str> {
    Some(line.split_once(" = ")?.0.trim()).filter(|name| name.chars().all(|c| is_name_part(c) || c == '.'))
}

/// The comma-separated items between the bracket that `text` starts after and the one that closes it.
fn items(text: &str) -> Option<Vec<&str>> {
    let (mut depth, mut start, mut items) = (0u32, 0, Vec::new());
    for (at, c) in text.char_indices() {
        match c {
            '<' if text[at + 1..].starts_with('<') || text[..at].ends_with('<') => {}
            '(' | '[' | '<' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            ')' | ',' if depth == 0 => {
                items.push(text[start..at].trim());
                start = at + 1;
                if c == ')' {
                    return Some(items);
                }
            }
            ')' | ']' | '>' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// `d_x` or `grid.cells[2]`, from the end of `text`.
fn trailing_variable(text: &str) -> Option<String> {
    let text = text.trim_end().replace("->", ".");
    let start = text.trim_end_matches(|c| is_name_part(c) || ".[]".contains(c)).len();
    // An element of an array of pointers is named after the array, since its index is usually a variable.
    let name = text[start..].split('[').next()?.trim_start_matches("this.");
    name.starts_with(|c: char| c.is_alphabetic() || c == '_').then(|| name.to_owned())
}

/// The variable that gets the memory that this line allocates, in `cudaMalloc((void**)&x, n)` or
/// `device_vector<T> x(n)`.
pub fn allocated_variable(line: &str, call: &str) -> Option<String> {
    if let Some((_, declaration)) = line.split_once("device_vector<") {
        let declarator = declaration.split(['(', '=', '{', ';']).next()?;
        return trailing_variable(declarator.rsplit_once('>')?.1).filter(|_| !declaration.contains("), "));
    }
    let (_, rest) = around_word(line, call)?;
    let first = *items(rest.split_once('(')?.1)?.first()?;
    // Memory that is registered is the program's already, so the call is given the pointer itself.
    if call.contains("HostRegister") && !first.contains(['+', '-']) {
        return trailing_variable(first.trim_end_matches(".data()").trim_end_matches(".get()"));
    }
    trailing_variable(first.rsplit_once('&')?.1.trim_end_matches(')'))
}

/// The variable that this line assigns the result of `function` to.
pub fn assigned_variable(line: &str, function: &str) -> Option<String> {
    let function = function.rsplit("::").next()?;
    let (variable, between) = around_word(line, function)?.0.rsplit_once('=')?;
    // A cast or a namespace may come between them, but not another statement, a list or an outer call.
    trailing_variable(variable).filter(|_| !between.contains([';', ',', '{']) && !is_inside_call(between))
}

/// Whether `text` ends inside the brackets of a call that is no cast and makes no smart pointer.
fn is_inside_call(text: &str) -> bool {
    let mut open = Vec::new();
    for (at, c) in text.char_indices() {
        match c {
            '(' => open.push(text[..at].trim_end()),
            ')' => _ = open.pop(),
            _ => {}
        }
    }
    let is_call = |before: &&str| before.ends_with(|c| is_name_part(c) || c == '>');
    open.into_iter().filter(is_call).any(|before| {
        let name = before.rsplit_once('(').map_or(before, |(_, name)| name);
        !["cast", "_ptr"].iter().any(|it| name.contains(it))
    })
}

/// The text before and after `word`, if it is in the line just once.
fn around_word<'a>(line: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    let sides = line.match_indices(word).map(|(at, _)| (&line[..at], &line[at + word.len()..]));
    let mut whole = sides.filter(|(before, after)| !before.ends_with(is_name_part) && !after.starts_with(is_name_part));
    whole.next().filter(|_| whole.next().is_none())
}

/// Whether the function that has this line goes on to return the variable, perhaps through a cast.
pub fn is_returned(source: &str, line: u32, variable: &str) -> bool {
    let mut lines = source.lines().skip(line.saturating_sub(1) as usize);
    let first = lines.next().unwrap_or_default();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let rest = lines.take_while(|line| line.trim().is_empty() || (indent(line) >= indent(first).max(1)));
    let mut returned = [first].into_iter().chain(rest).filter_map(|line| line.split_once("return ")?.1.split_once(';'));
    returned.any(|(value, _)| {
        let before = value.trim_end_matches(')').strip_suffix(variable);
        before.is_some_and(|before| before.is_empty() || before.trim_end().ends_with(')') || before.ends_with(">("))
    })
}

/// Whether a name says only that it is a pointer, as that of a wrapper's member does.
pub fn is_generic(name: &str) -> bool {
    const BLAND: [&str; 18] = [
        "", "m", "d", "p", "dev", "device", "gpu", "raw", "ptr", "pointer", "data", "buf", "buffer", "mem", "memory",
        "storage", "devptr", "dptr",
    ];
    name.to_ascii_lowercase().split('_').all(|word| BLAND.contains(&word))
}

pub fn is_constructor(function: &str) -> bool {
    let mut path = function.rsplit("::");
    path.next() == path.next()
}

/// The object whose `member` this line calls, as in `Buffer<float> x(n)` or `x.resize(n)`.
pub fn owner(line: &str, member: &str) -> Option<String> {
    let function = member.rsplit_once("::")?.1;
    let (before, after) = around_word(line, function)?;
    if !is_constructor(member) {
        return trailing_variable(before.strip_suffix('.').or(before.strip_suffix("->"))?);
    }
    let declarator = after.split(['(', '{', ';', '=']).next()?;
    let is_alone = !after.contains("),") && !after.contains("},");
    assigned_variable(line, function).or_else(|| trailing_variable(declarator).filter(|_| is_alone))
}

/// The parameter names of the `__global__` function `kernel` that has `count` of them. `line` is one inside it, if
/// known.
pub fn parameter_names(source: &str, kernel: &str, count: usize, line: Option<u32>) -> Option<Vec<String>> {
    let kernel = kernel.rsplit("::").next()?;
    let end = line.map_or(source.len(), |line| source.split_inclusive('\n').take(line as usize).map(str::len).sum());
    source[..end].rmatch_indices("__global__").find_map(|(at, _)| {
        let head = without_comments(source[at..].split(['{', ';']).next()?);
        let opening = |(at, _): (usize, &str)| {
            head[at + kernel.len()..].trim_start().strip_prefix('(').filter(|_| !head[..at].ends_with(is_name_part))
        };
        let parameters = items(head.match_indices(kernel).find_map(opening)?)?;
        let name = |parameter: &&str| {
            let declaration = parameter.split(['=', '[']).next()?.trim_end();
            trailing_variable(declaration).filter(|name| name.len() < declaration.len())
        };
        parameters.iter().map(name).collect::<Option<Vec<_>>>().filter(|names| names.len() == count)
    })
}

fn without_comments(text: &str) -> String {
    let lines: Vec<&str> = text.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
    let text = lines.join(" ");
    let mut pieces = text.split("/*");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |kept, piece| kept + piece.split_once("*/").map_or("", |(_, after)| after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_are_named_after_their_variable() {
        let name = |line| allocated_variable(line, "cudaMalloc");
        assert_eq!(name("  CHECK(cudaMalloc((void **)&d_x, n * sizeof(float)));").as_deref(), Some("d_x"));
        assert_eq!(name("cudaMalloc(reinterpret_cast<void**>(&grid->cells), 4);").as_deref(), Some("grid.cells"));
        assert_eq!(name("cudaMalloc(&rows[i], 4);").as_deref(), Some("rows"));
        assert_eq!(name("thrust::device_vector<pair<int, int>> keys(n);").as_deref(), Some("keys"));
        assert_eq!(name("cudaMalloc(&big, 64 << 20);").as_deref(), Some("big"));
        assert_eq!(name("cudaMalloc(out, 4);"), None);
        assert_eq!(name("cudaMalloc(&a, 4); cudaMalloc(&b, 4);"), None);
        assert_eq!(assigned_variable("  float* x = upload<float>(n);", "upload").as_deref(), Some("x"));
    }

    #[test]
    fn a_wrapper_is_named_by_its_user() {
        let owner = |line, member| owner(line, member).unwrap_or_default();
        assert_eq!(owner("  Buffer<float> heights(n);", "gpu::Buffer::Buffer"), "heights");
        assert_eq!(owner("auto x = Buffer<int>(n);", "Buffer::Buffer"), "x");
        assert_eq!(owner("grid->cells.resize(n);", "Buffer::resize"), "grid.cells");
        assert_eq!(owner("Buffer<float> a(n), b(n);", "Buffer::Buffer"), "");
        assert_eq!(owner("Solver(int n) : a(n) {}", "Buffer::Buffer"), "");
        assert_eq!(assigned_variable("int n = 4; run(upload(n));", "upload"), None);
        assert!(is_generic("m_data") && is_generic("d_ptr") && !is_generic("d_x") && !is_generic("data_in"));
        let helper =
            "T* make(int n) {\n  cudaMalloc(&x, n);\n  return static_cast<T*>(x);\n}\nint f() {\n  return y;\n}";
        assert!(is_returned(helper, 2, "x") && !is_returned(helper, 2, "y"));
        assert!(!is_returned("  cudaMalloc(&x, n);\n  return sum(x);", 1, "x"));
    }

    #[test]
    fn parameters_come_from_the_right_definition() {
        let source = "__global__ void prefill(int* a, int b) {}\n\
                      __global__ void __launch_bounds__(256) fill(float* __restrict__ x, // out, in\n\
                      Pair<int, 2> n /* count */) {\n}\n\
                      __global__ void fill(double* y, int m) {\n}\n\
                      __global__ void anonymous(float*, int) {}";
        assert_eq!(parameter_names(source, "sim::fill", 2, Some(4)).unwrap(), ["x", "n"]);
        assert_eq!(parameter_names(source, "fill", 2, Some(6)).unwrap(), ["y", "m"]);
        assert_eq!(parameter_names(source, "fill", 3, None), None);
        assert_eq!(parameter_names(source, "anonymous", 2, None), None);
    }
}
