//! The ring: length-prefixed records from one writer to one reader. A record becomes visible only when it is whole.

use crate::Journal;
use crate::event::{Position, Record};
use crate::memory::RING_BYTES;
use std::io;
use std::sync::atomic::Ordering;

const PREFIX: usize = size_of::<u32>();
/// Well above a launch with the largest argument list (32 KiB) and a process's list of libraries.
const MAX_RECORD_BYTES: usize = 1 << 20;

/// Enough for most launches.
const PREFETCHED: usize = 768;

/// The ring has no room for the record.
#[derive(Debug, PartialEq)]
pub struct Full;

/// The writing end. There is one per journal.
#[derive(Default)]
pub struct Writer {
    encoded: Vec<u8>,
    /// The reader's position when last looked at, so that most writes do not touch its cache line.
    read: Position,
}

impl Writer {
    pub fn write(&mut self, journal: &Journal, record: &Record) -> Result<(), Full> {
        let mut encoded = std::mem::take(&mut self.encoded);
        encoded.clear();
        encoded.extend_from_slice(&[0; PREFIX]);
        self.encoded = postcard::to_io(record, encoded).map_err(|_| Full)?;
        let length = self.encoded.len() - PREFIX;
        self.encoded[..PREFIX].copy_from_slice(&(length as u32).to_ne_bytes());

        let start = journal.written();
        let end = start.wrapping_add(self.encoded.len() as u64);
        let fits = |read: Position| end.wrapping_sub(read) <= RING_BYTES as u64;
        if !fits(self.read) {
            self.read = journal.read();
        }
        if length > MAX_RECORD_BYTES || !fits(self.read) {
            return Err(Full);
        }
        journal.put(start, &self.encoded);
        journal.header().written.0.store(end, Ordering::Release);
        journal.prefetch(end, PREFETCHED);
        Ok(())
    }
}

/// The reading end. The program can scribble on the ring, so nothing in it is trusted.
#[derive(Default)]
pub struct Reader {
    position: Position,
    encoded: Vec<u8>,
}

impl Reader {
    /// Hands each waiting record to `visit`, and only then tells the writer that they have been read. After an
    /// error, the records that were waiting are skipped and reading can go on.
    pub fn drain(&mut self, journal: &Journal, mut visit: impl FnMut(Position, Record)) -> io::Result<()> {
        let end = journal.written();
        let result = self.visit_until(journal, end, &mut visit);
        self.position = end;
        journal.header().read.0.store(end, Ordering::Release);
        result.ok_or_else(|| io::Error::other("the journal is damaged"))
    }

    fn visit_until(&mut self, journal: &Journal, end: Position, visit: &mut dyn FnMut(Position, Record)) -> Option<()> {
        while self.position != end {
            let waiting = usize::try_from(end.checked_sub(self.position)?).ok().filter(|n| *n <= RING_BYTES)?;
            let mut prefix = [0; PREFIX];
            journal.get(self.position, &mut prefix);
            let length = u32::from_ne_bytes(prefix) as usize;
            if length > MAX_RECORD_BYTES || PREFIX + length > waiting {
                return None;
            }
            self.encoded.resize(length, 0);
            journal.get(self.position + PREFIX as u64, &mut self.encoded);
            visit(self.position, postcard::from_bytes(&self.encoded).ok()?);
            self.position += (PREFIX + length) as u64;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Event, Launch, StackId};
    use culprit_cuda_abi::launch::Shape;

    fn record(number: u32, bytes: usize) -> Record {
        let launch = Launch { kernel: 1, shape: Shape::default(), arguments: vec![number as u8; bytes] };
        Record { call: None, thread: number, stack: StackId(7), event: Event::Captured(launch) }
    }

    #[test]
    fn records_cross_in_order_through_many_wraps() {
        let (writing, file) = Journal::create().unwrap();
        let reading = Journal::open(&file).unwrap();
        let size = |number: u32| (number as usize * 977) % 9000;
        let count = 8000;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut writer = Writer::default();
                for number in 0..count {
                    while writer.write(&writing, &record(number, size(number))).is_err() {
                        std::thread::yield_now();
                    }
                }
            });
            let (mut reader, mut next) = (Reader::default(), 0);
            while next < count {
                let check = |_, seen| {
                    assert_eq!(seen, record(next, size(next)));
                    next += 1;
                };
                reader.drain(&reading, check).unwrap();
            }
        });
        assert!(reading.read() > 3 * RING_BYTES as u64);
    }

    #[test]
    fn a_full_ring_refuses_and_loses_nothing() {
        let (journal, _file) = Journal::create().unwrap();
        let mut writer = Writer::default();
        let written = (0..).take_while(|n| writer.write(&journal, &record(*n, 4000)).is_ok()).count();
        let mut read = 0;
        Reader::default().drain(&journal, |_, _| read += 1).unwrap();
        assert_eq!(read, written);
        assert_eq!(writer.write(&journal, &record(0, 4000)), Ok(()));
    }

    #[test]
    fn reading_goes_on_after_damage() {
        let (journal, _file) = Journal::create().unwrap();
        let (mut writer, mut reader) = (Writer::default(), Reader::default());
        writer.write(&journal, &record(1, 10)).unwrap();
        journal.put(0, &[0xff; 8]);
        assert!(reader.drain(&journal, |_, _| panic!("a damaged record was read")).is_err());

        writer.write(&journal, &record(2, 10)).unwrap();
        let mut seen = Vec::new();
        reader.drain(&journal, |_, record| seen.push(record.thread)).unwrap();
        assert_eq!(seen, [2]);
    }
}
