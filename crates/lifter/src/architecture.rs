//! How the architectures differ. What an instruction means is the same on all that have it.

/// A word that the driver puts in constant bank 0, in front of the parameters.
#[derive(Clone, Copy, PartialEq)]
pub enum DriverWord {
    /// It has the value of this special register.
    Special(&'static str),
    StackTop,
    /// The first of two, which tell the memory system how to cache.
    Descriptor,
    /// The first of the two words of a window's generic address.
    Window(Window),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Window {
    Shared,
    Local,
    /// Bank 0, from its start or from the first parameter.
    Bank,
    Parameters,
    /// Bank 3.
    Constants,
}

pub struct Architecture {
    pub first: u32,
    /// The target of the lifted PTX, which has all the instructions that it can need.
    pub target: u32,
    /// Where the parameters start in bank 0.
    pub parameters: u32,
    /// The address of a block's first byte of its own shared memory.
    pub shared_start: u32,
    /// Where the sizes of the block and of the grid are.
    shapes: [u32; 2],
    words: &'static [(u32, DriverWord)],
}

use DriverWord::{Descriptor, Special, StackTop};

const DYNAMIC_SHARED: DriverWord = Special("%dynamic_smem_size");
/// A cooperative launch's barrier is at the address in these two.
const GRID: [DriverWord; 2] = [Special("%envreg1"), Special("%envreg2")];
const MULTIPROCESSORS: DriverWord = Special("%nsmid");

const TURING: Architecture = Architecture {
    first: 75,
    target: 75,
    parameters: 0x160,
    shared_start: 0,
    shapes: [0, 0xc],
    words: &[
        (0x18, DriverWord::Window(Window::Shared)),
        (0x20, DriverWord::Window(Window::Local)),
        (0x28, StackTop),
        (0x2c, DYNAMIC_SHARED),
        (0x40, DriverWord::Window(Window::Bank)),
        (0x50, DriverWord::Window(Window::Constants)),
        (0x8c, GRID[0]),
        (0x90, GRID[1]),
        (0x10c, MULTIPROCESSORS),
        (0x118, Descriptor),
    ],
};

const HOPPER: Architecture = Architecture {
    first: 90,
    target: 90,
    parameters: 0x210,
    shared_start: 0x400,
    shapes: [0, 0xc],
    words: &[
        (0x20, DriverWord::Window(Window::Local)),
        (0x28, StackTop),
        (0x2c, DYNAMIC_SHARED),
        (0x44, GRID[0]),
        (0x48, GRID[1]),
        (0xd0, DriverWord::Window(Window::Constants)),
        (0x10c, MULTIPROCESSORS),
        (0x198, DriverWord::Window(Window::Parameters)),
        (0x208, Descriptor),
    ],
};

const BLACKWELL: Architecture = Architecture {
    first: 100,
    parameters: 0x380,
    shapes: [0x360, 0x370],
    words: &[
        (0x120, DriverWord::Window(Window::Constants)),
        (0x254, GRID[0]),
        (0x258, GRID[1]),
        (0x2ac, DYNAMIC_SHARED),
        (0x2d0, MULTIPROCESSORS),
        (0x2f8, DriverWord::Window(Window::Local)),
        (0x348, DriverWord::Window(Window::Parameters)),
        (0x358, Descriptor),
        (0x37c, StackTop),
    ],
    ..HOPPER
};

const ALL: [Architecture; 5] = [
    TURING,
    Architecture { first: 80, target: 80, ..TURING },
    Architecture { first: 89, target: 89, ..TURING },
    HOPPER,
    BLACKWELL,
];
const NEWEST: u32 = 121;

impl Architecture {
    pub fn of(sm: u32) -> Option<&'static Self> {
        ALL.iter().rfind(|it| (it.first..=NEWEST).contains(&sm))
    }

    /// What is at an offset in bank 0, and whether that is its second word.
    pub fn word(&self, offset: u32) -> Option<(DriverWord, bool)> {
        const SHAPES: [[&str; 3]; 2] = [["%ntid.x", "%ntid.y", "%ntid.z"], ["%nctaid.x", "%nctaid.y", "%nctaid.z"]];
        let shapes = self.shapes.iter().zip(SHAPES).flat_map(|(start, names)| (*start..).step_by(4).zip(names));
        let mut all = shapes.map(|(at, name)| (at, Special(name))).chain(self.words.iter().copied());
        let is_pair = |word| matches!(word, Descriptor | DriverWord::Window(_));
        all.find(|&(at, word)| at == offset || (is_pair(word) && at + 4 == offset)).map(|(at, it)| (it, at != offset))
    }
}
