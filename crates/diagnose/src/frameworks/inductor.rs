//! Reads the Python that `torch.compile` writes: a Triton kernel, and the wrapper that launches it.

use crate::source::words;

/// The text between `start` and the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// One launch in a wrapper.
pub struct Launch<'a> {
    /// Up to its own line, last line first.
    lines: Vec<&'a str>,
}

impl<'a> Launch<'a> {
    /// Absent if that line is no launch.
    pub fn at(wrapper: &'a str, line: u32) -> Option<Self> {
        let mut lines = Vec::from_iter(wrapper.lines().take(line as usize).map(str::trim));
        lines.reverse();
        lines.first()?.split_once(".run(").filter(|(kernel, _)| kernel.starts_with("triton_"))?;
        Some(Self { lines })
    }

    /// The names of the operations that it stands for, in the graph that the program was traced to.
    pub fn nodes(&self) -> Vec<&'a str> {
        let listed = self.lines.iter().take(3).find_map(|line| between(line, "Source Nodes: [", "]"));
        listed.into_iter().flat_map(words).collect()
    }

    /// The extents and strides of an argument, if they are constants.
    pub fn axes(&self, argument: usize) -> Option<Vec<(u64, i64)>> {
        let name = between(self.lines[0], ".run(", "stream=")?.split(", ").nth(argument)?;
        let starts = [format!("assert_size_stride({name}, ("), format!("{name} = empty_strided_cuda((")];
        let mut function = self.lines.iter().take_while(|line| !line.starts_with("def "));
        let rest = function.find_map(|line| starts.iter().find_map(|start| line.strip_prefix(start)))?;
        let (extents, strides) = (rest.split_once(')')?.0, between(rest, "(", ")")?);
        words(extents)
            .zip(words(strides))
            .map(|(extent, stride)| extent.parse().ok().zip(stride.parse().ok()))
            .collect()
    }
}

/// A kernel's source.
pub struct Kernel<'a>(pub &'a str);

impl Kernel<'_> {
    fn body(&self) -> &str {
        self.0.rsplit_once("\ndef ").map_or("", |(_, body)| body)
    }

    pub fn parameter(&self, name: &str) -> Option<usize> {
        between(self.body(), "(", ")")?.split(", ").position(|parameter| parameter == name)
    }

    /// The size of what a parameter points to, if that is an index.
    pub fn integer_bytes(&self, parameter: usize) -> Option<u64> {
        let declared = between(self.0, "'signature': {", "}")?.split(", ").nth(parameter)?;
        [("'*i64'", 8), ("'*i32'", 4)].into_iter().find(|(name, _)| declared.ends_with(name)).map(|(_, bytes)| bytes)
    }

    /// The parameter from which a variable is loaded, if it comes from one and no other.
    pub fn source_of(&self, variable: &str) -> Option<usize> {
        let (mut wanted, mut pointers) = (vec![variable], Vec::new());
        for (name, value) in self.body().lines().rev().filter_map(|line| line.trim().split_once(" = ")) {
            match value.strip_prefix("tl.load(") {
                _ if !wanted.contains(&name) => {}
                Some(load) => pointers.extend(words(load).next()),
                None => wanted.extend(words(value)),
            }
        }
        pointers.dedup();
        if let [only] = pointers[..] { self.parameter(only) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_leads_to_its_parameter() {
        let kernel = Kernel(
            "@triton.jit\ndef k(in_ptr0, in_ptr1, ks0):\n  tmp0 = tl.load(in_ptr0 + (x0))\n  tmp1 = tl.load(in_ptr1 + tmp0)\n  \
             tmp2 = tl.where(tmp1 < 0, tmp1 + ks0, tmp1)\n  tmp3 = tmp0 + tmp2\n",
        );
        assert_eq!(["tmp0", "tmp2", "tmp3", "x0"].map(|name| kernel.source_of(name)), [Some(0), Some(1), None, None]);
        assert_eq!(kernel.parameter("ks0"), Some(2));
    }

    #[test]
    fn a_launch_gives_its_nodes_and_the_shapes_that_are_constant() {
        let wrapper = "def call(args):\n assert_size_stride(arg0_1, (4, 8), (1, 4))\n buf0 = empty_strided_cuda((s0, ), (1, ), torch.int64)\n \
            # Topologically Sorted Source Nodes: [u, mul_1], Original ATen: [aten.mul]\n stream0 = get_raw_stream(0)\n \
            triton_poi_fused_0.run(arg0_1, buf0, 32, stream=stream0)";
        let launch = Launch::at(wrapper, 6).unwrap();
        assert_eq!(
            (launch.nodes(), launch.axes(0), launch.axes(1)),
            (vec!["u", "mul_1"], Some(vec![(4, 1), (8, 4)]), None)
        );
        assert!(Launch::at(wrapper, 5).is_none());
    }
}
