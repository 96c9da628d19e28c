//! A log as it really arrives, turned into pages of clean text.

mod clean;
mod page;

pub use clean::squeeze;
pub use page::Page;
use std::io::{self, Read};

const PAGE_BYTES: usize = 256 << 10;
/// A longer line is cut, as a console would wrap it.
const LONGEST_LINE: usize = 2 << 10;

const NO_MARK: &str = "it seems to be UTF-16 with no byte-order mark: save it as UTF-8";

/// UTF-16 becomes UTF-8. Other encodings pass as they are: every pattern is ASCII, so only quotes need decoding.
pub fn decode(log: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(log)
}

/// Returns the number of lines. Pages are visited on a second thread, while the next one is being made.
pub fn read_pages(log: impl Read, mut visit: impl FnMut(&Page) + Send) -> io::Result<u64> {
    let (sender, pages) = std::sync::mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || pages.iter().for_each(|page| visit(&page)))?;
        Reader::default().read(log, move |page| _ = sender.send(page.clone()))
    })
}

#[derive(Default)]
struct Reader {
    page: Page,
    prefixes: clean::Prefixes,
    line_ends: u64,
}

impl Reader {
    fn read(mut self, mut log: impl Read, deliver: impl Fn(&Page)) -> io::Result<u64> {
        let (mut buffer, mut is_open) = (Vec::new(), false);
        loop {
            let is_last = log.by_ref().take(PAGE_BYTES as u64).read_to_end(&mut buffer)? < PAGE_BYTES;
            // A crash leaves runs of NULs in a system's log, which do no harm.
            if memchr::memchr_iter(0, &buffer).filter(|at| buffer.get(at + 1) != Some(&0)).count()
                > buffer.len() / 3 + 1
            {
                return Err(io::Error::new(io::ErrorKind::InvalidData, NO_MARK));
            }
            clean::apply_backspaces(&mut buffer);
            is_open = buffer.last().map_or(is_open, |&last| last != b'\n');
            let mut start = 0;
            // What a carriage return overwrote is evidence too.
            for end in memchr::memchr2_iter(b'\n', b'\r', &buffer) {
                self.push(&buffer[start..end]);
                self.line_ends += u64::from(buffer[end] == b'\n');
                start = end + 1;
            }
            let rest = buffer.len() - start;
            let end = start + if is_last { rest } else { rest - rest % LONGEST_LINE };
            self.push(&buffer[start..end]);
            buffer.drain(..end);

            self.page.close(is_last);
            deliver(&self.page);
            if is_last {
                return Ok(self.line_ends + u64::from(is_open));
            }
            self.page.turn();
        }
    }

    fn push(&mut self, line: &[u8]) {
        let mut push = |part: &[u8]| {
            part.chunks(LONGEST_LINE).for_each(|piece| self.page.push(self.line_ends + 1, piece, &mut self.prefixes));
        };
        let mut start = 0;
        // A JSON string, as in a notebook or a container's log, has lines of its own.
        if matches!(line.trim_ascii_start().first(), Some(b'{' | b'"')) {
            let escapes_before = |at: usize| line[..at].iter().rev().take(8).take_while(|&&byte| byte == b'\\').count();
            for end in memchr::memchr_iter(b'\\', line) {
                if line.get(end + 1) == Some(&b'n') && escapes_before(end) % 2 == 0 {
                    push(&line[start..end]);
                    start = end + 2;
                }
            }
        }
        push(&line[start..]);
    }
}
