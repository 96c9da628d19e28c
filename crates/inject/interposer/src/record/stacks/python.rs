//! The calling thread's Python frames, read straight from the interpreter.
//!
//! Taking the GIL inside a driver call can deadlock, and is not needed: a thread's frames change only when it runs,
//! and each keeps its code object alive. A launch pays for one pass over the frames, which gives a hash. Names and
//! lines are read only for a frame that the supervisor has not heard of.

use crate::interpreter::{self, Interpreter};
use culprit_journal::annotation::{Annotation, PYTHON_FRAMES_KEPT, PythonFrame};
use culprit_journal::event::StackId;
use culprit_os::pages::read_word;
use std::collections::HashSet;
use std::sync::OnceLock;

const MOST_FRAMES: usize = 256;
const LONGEST_NAME: usize = 1024;

// What every version from 3.8 to 3.15 has in the same place.
const OBJECT_TYPE: usize = 8;
const OBJECT_LENGTH: usize = 16;
const TYPE_BASIC_SIZE: usize = 32;
const BYTES_DATA: usize = 32;
const STRING_STATE: usize = 32;
/// In a code object's flags: it is a function, and not the body of a module, a class or a notebook's cell.
const OPTIMISED: u32 = 1;

/// Byte offsets into one version's structures.
#[derive(Clone, Copy)]
struct Layout {
    /// In the thread's state. It leads to the innermost frame, or to what holds it at `frame_holder`.
    frame: usize,
    frame_holder: Option<usize>,
    previous: usize,
    code: usize,
    progress: Progress,
    locals: usize,
    /// In a dictionary: a number that no other has had.
    dictionary_tag: Option<usize>,
    /// In a code object.
    local_names: usize,
    flags: usize,
    first_line: usize,
    /// The name follows it.
    file: usize,
    line_table: usize,
    /// A code object's fixed part. From 3.11 on, its instructions follow.
    code_bytes: usize,
    /// Where an ASCII string's characters start, and any other string's.
    characters: (usize, usize),
}

/// How a frame records the instruction that it is at.
#[derive(Clone, Copy)]
enum Progress {
    Count { at: usize, unit: i32 },
    Pointer { at: usize },
}

impl Layout {
    fn of(minor: u32) -> Option<Self> {
        let v9 = Self {
            frame: 24,
            frame_holder: None,
            previous: 24,
            code: 32,
            progress: Progress::Count { at: 104, unit: 1 },
            locals: 360,
            dictionary_tag: Some(24),
            local_names: 72,
            flags: 36,
            first_line: 40,
            file: 104,
            line_table: 120,
            code_bytes: 176,
            characters: (48, 72),
        };
        let v11 = Self {
            frame: 56,
            frame_holder: Some(8),
            previous: 48,
            progress: Progress::Pointer { at: 56 },
            locals: 72,
            local_names: 96,
            flags: 48,
            first_line: 72,
            file: 112,
            line_table: 136,
            code_bytes: 184,
            ..v9
        };
        let v12 = Self {
            frame_holder: Some(0),
            previous: 8,
            code: 0,
            first_line: 68,
            code_bytes: 192,
            characters: (40, 56),
            ..v11
        };
        let v13 = Self { frame: 72, frame_holder: None, code_bytes: 200, ..v12 };
        Some(match minor {
            8 | 9 => v9,
            10 => Self { progress: Progress::Count { at: 96, unit: 2 }, locals: 352, ..v9 },
            11 => v11,
            12 => v12,
            13 => v13,
            14 | 15 => Self { code_bytes: 208, locals: 80, dictionary_tag: None, ..v13 },
            _ => return None,
        })
    }
}

/// # Safety
/// There is a `T` at `offset` in the object at `address`.
#[inline(always)]
pub unsafe fn field<T>(address: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((address + offset) as *const T).read_unaligned() }
}

/// # Safety
/// The object is alive.
pub unsafe fn type_of(object: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { field(object, OBJECT_TYPE) }
}

/// A frame's code object, and how many bytes into its instructions it has got.
#[derive(Clone, Copy)]
pub struct Frame {
    address: usize,
    pub code: usize,
    offset: i32,
}

/// The frames of this thread. It must not outlive the driver call that made it.
#[derive(Clone, Copy)]
pub struct PythonStack {
    python: &'static Interpreter,
    layout: &'static Layout,
    innermost: usize,
}

/// Decided by the first thread that has a Python frame. `None` for an interpreter that is not as expected.
static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();

/// The version of an interpreter whose frames turned out to be unreadable.
pub fn unreadable() -> Option<&'static str> {
    LAYOUT.get()?.is_none().then_some(interpreter::get()?.version.as_str())
}

impl PythonStack {
    pub fn current() -> Option<Self> {
        let python = interpreter::get()?;
        let state = python.thread_state()?;
        let layout = LAYOUT.get().or_else(|| Self::check_layout(python, state))?.as_ref()?;
        // SAFETY: the layout has been vetted, and the state is this thread's own.
        let innermost = unsafe {
            let frame: usize = field(state, layout.frame);
            layout.frame_holder.filter(|_| frame != 0).map_or(frame, |offset| field(frame, offset))
        };
        (innermost != 0).then_some(Self { python, layout, innermost })
    }

    /// Tries the layout on this thread's frames, with reads that cannot crash. Decides nothing if there are none.
    #[cold]
    fn check_layout(python: &Interpreter, state: usize) -> Option<&'static Option<Layout>> {
        let layout = Layout::of(python.minor).filter(|layout| {
            python.is_plain_build && read_word(python.code_type + TYPE_BASIC_SIZE) == Some(layout.code_bytes)
        });
        let has_frames = |layout: Layout| {
            let start = read_word(state + layout.frame)?;
            let mut frame =
                layout.frame_holder.filter(|_| start != 0).map_or(Some(start), |at| read_word(start + at))?;
            let (is_empty, mut codes) = (frame == 0, 0);
            for _ in 0..MOST_FRAMES {
                if frame == 0 {
                    break;
                }
                let code = read_word(frame.checked_add(layout.code)?)? & !1;
                if code != 0 && read_word(code.checked_add(OBJECT_TYPE)?)? == python.code_type {
                    let file = read_word(code + layout.file)?;
                    (read_word(file.checked_add(OBJECT_TYPE)?)? == python.string_type).then_some(())?;
                    codes += 1;
                }
                frame = read_word(frame + layout.previous)?;
            }
            (is_empty || codes > 0).then_some(!is_empty)
        };
        match layout.and_then(has_frames) {
            Some(false) => None,
            verdict => Some(LAYOUT.get_or_init(|| verdict.and(layout))),
        }
    }

    pub fn frames(self) -> impl Iterator<Item = Frame> {
        let layout = self.layout;
        // SAFETY: each frame in the chain is running or waiting for its callee, so it and its code are alive.
        let previous = |frame: &usize| Some(unsafe { field(*frame, layout.previous) }).filter(|frame| *frame != 0);
        std::iter::successors(Some(self.innermost), previous).take(MOST_FRAMES).filter_map(move |frame| {
            // SAFETY: as above. The frames that C code puts in the chain have `None` for their code, and 3.14 keeps
            // a flag in the pointer's lowest bit.
            unsafe {
                let code = field::<usize>(frame, layout.code) & !1;
                (code != 0 && field::<usize>(code, OBJECT_TYPE) == self.python.code_type).then(|| {
                    let offset = match layout.progress {
                        Progress::Count { at, unit } => field::<i32>(frame, at).wrapping_mul(unit),
                        Progress::Pointer { at } => {
                            field::<usize>(frame, at).wrapping_sub(code + layout.code_bytes) as i32
                        }
                    };
                    Frame { address: frame, code, offset }
                })
            }
        })
    }

    /// The object in a function's variable, or zero. Its parameters come first.
    pub fn local(self, frame: Frame, index: usize) -> usize {
        // SAFETY: the frame is alive, and has this variable.
        let word: usize = unsafe { field(frame.address, self.layout.locals + index * size_of::<usize>()) };
        // From 3.14 on, the lowest bits are flags. Both are set in a small integer that has no object.
        if word & 3 == 3 { 0 } else { word & !3 }
    }

    /// The name and the object of each variable of a function that has a value.
    pub fn locals(self, frame: Frame) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: the code object is alive, and has a tuple of names, whose items follow its fixed part.
        let (names, count) = unsafe {
            let tuple: usize = field(frame.code, self.layout.local_names);
            (tuple + field::<usize>(type_of(tuple), TYPE_BASIC_SIZE), field::<usize>(tuple, OBJECT_LENGTH))
        };
        // SAFETY: as above.
        let name = move |index: usize| unsafe { field(names, index * size_of::<usize>()) };
        (0..count).map(move |index| (name(index), self.local(frame, index))).filter(|(_, object)| *object != 0)
    }

    /// Tells a dictionary in one of the frames from any earlier one at its address. Zero if nothing does.
    pub fn dictionary_tag(self, dictionary: usize) -> u64 {
        // SAFETY: the frame keeps it alive.
        self.layout.dictionary_tag.filter(|_| dictionary != 0).map_or(0, |at| unsafe { field(dictionary, at) })
    }

    /// In the encoding that the interpreter has chosen for it.
    pub fn file(self, frame: &Frame) -> &[u8] {
        // SAFETY: the code object is alive, and holds a string there.
        unsafe { self.characters(field(frame.code, self.layout.file)).0 }
    }

    pub fn function(self, frame: &Frame) -> &[u8] {
        // SAFETY: the code object is alive, and holds a string there.
        unsafe { self.characters(field(frame.code, self.layout.file + size_of::<usize>())).0 }
    }

    /// Equal for frames at the same instruction of the same code.
    #[inline(always)]
    fn key(self, frame: Frame) -> u64 {
        let layout = self.layout;
        // SAFETY: the code object is alive.
        let (file, first_line, flags): (u64, u32, u32) = unsafe {
            (field(frame.code, layout.file), field(frame.code, layout.first_line), field(frame.code, layout.flags))
        };
        let place = u64::from(first_line) << 32 | u64::from(frame.offset as u32);
        let key = mix(mix(frame.code as u64, file), place);
        if flags & OPTIMISED == 0 { self.mix_contents(key, frame.code) } else { key }
    }

    /// The code of a cell or of `exec` is freed once it has run, and the next takes its address.
    #[cold]
    fn mix_contents(self, mut key: u64, code: usize) -> u64 {
        // SAFETY: the code object is alive, and holds its file's name and its line table.
        let (lines, name) = unsafe {
            let table: usize = field(code, self.layout.line_table);
            let lines = std::slice::from_raw_parts((table + BYTES_DATA) as *const u8, field(table, OBJECT_LENGTH));
            (lines, self.characters(field(code, self.layout.file)).0)
        };
        for ends in [&lines[..lines.len().min(32)], &name[name.len().saturating_sub(32)..]] {
            let (words, rest) = ends.as_chunks();
            key = words.iter().fold(key, |key, word| mix(key, u64::from_ne_bytes(*word)));
            key = mix(key, rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)));
        }
        key
    }

    /// The id of the whole stack, of which `native` is the other half.
    pub fn id(self, native: StackId) -> StackId {
        StackId(self.frames().fold(native.0, |hash, frame| mix(hash, self.key(frame))) | 1)
    }

    /// A string's bytes, and how many make a character. Empty for the rare string that keeps them elsewhere.
    ///
    /// # Safety
    /// `string` is a `str` that outlives the result.
    pub unsafe fn characters<'a>(self, string: usize) -> (&'a [u8], usize) {
        // SAFETY: the caller's promise.
        unsafe {
            // In every version the lowest bits are: interned (2), width (3), compact (1), ASCII (1).
            let state: u32 = field(string, STRING_STATE);
            let (width, compact, ascii) = ((state >> 2 & 7) as usize, state & 32 != 0, state & 64 != 0);
            if !compact || !matches!(width, 1 | 2 | 4) {
                return (&[], 1);
            }
            let start = string + if ascii { self.layout.characters.0 } else { self.layout.characters.1 };
            (std::slice::from_raw_parts(start as *const u8, field::<usize>(string, OBJECT_LENGTH) * width), width)
        }
    }

    /// # Safety
    /// `string` is a live `str`.
    pub unsafe fn text(self, string: usize) -> String {
        // SAFETY: the caller's promise.
        let (bytes, width) = unsafe { self.characters(string) };
        let point = |bytes: &[u8]| bytes.iter().rev().fold(0, |point, byte| point << 8 | u32::from(*byte));
        let character = |bytes| char::from_u32(point(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
        bytes.chunks(width).take(LONGEST_NAME).map(character).collect()
    }

    fn describe(self, frame: Frame) -> PythonFrame {
        // SAFETY: the code object is alive, and holds a string there.
        let text = |offset| unsafe { self.text(field(frame.code, offset)) };
        // SAFETY: the code object is alive, and the offset is its frame's. This only reads the line table.
        let line = unsafe { (self.python.line_at)(frame.code, frame.offset) };
        let (file, function) = (text(self.layout.file), text(self.layout.file + size_of::<usize>()));
        PythonFrame { file, function, line: line.max(0) as u32 }
    }

    pub fn describe_all(self) -> Vec<PythonFrame> {
        self.frames().map(|frame| self.describe(frame)).collect()
    }

    /// The record that tells the supervisor of this stack. `sent` is the frames that it knows.
    pub fn announce(self, id: StackId, sent: &mut HashSet<u64>) -> Annotation {
        if sent.len() >= PYTHON_FRAMES_KEPT {
            sent.clear();
        }
        let (afresh, mut keys, mut new) = (sent.is_empty(), Vec::new(), Vec::new());
        for frame in self.frames() {
            let key = self.key(frame);
            keys.push(key);
            if sent.insert(key) {
                new.push((key, self.describe(frame)));
            }
        }
        Annotation::PythonStack { id, keys, new, afresh }
    }
}

fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
