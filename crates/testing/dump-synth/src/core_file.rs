//! The ELF container of a dump.

/// Little-endian fields, appended in order.
#[derive(Default)]
pub(crate) struct Record(pub Vec<u8>);

impl Record {
    pub fn words(mut self, words: &[u32]) -> Self {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    pub fn longs(mut self, longs: &[u64]) -> Self {
        self.0.extend(longs.iter().flat_map(|long| long.to_le_bytes()));
        self
    }

    /// Cuts the record short or pads it with zeros.
    pub fn sized(mut self, size: usize) -> Vec<u8> {
        self.0.resize(size, 0);
        self.0
    }
}

/// A section and an entry in it: what another section belongs to.
pub(crate) type Owner = (u32, u32);

/// A dump being written.
pub(crate) struct CoreFile {
    body: Vec<u8>,
    headers: Vec<u8>,
    names: Vec<u8>,
}

impl CoreFile {
    pub fn new() -> Self {
        Self { body: vec![0; 64], headers: vec![0; 64], names: b"\0.shstrtab\0".to_vec() }
    }

    /// Adds a section and returns its index.
    pub fn add(&mut self, name: &str, kind: u32, owner: Owner, address: u64, entry_size: usize, data: &[u8]) -> u32 {
        let name_at = self.names.len() as u32;
        self.names.extend(name.bytes().chain([0]));
        let header = Record::default()
            .words(&[name_at, kind])
            .longs(&[0, address, self.body.len() as u64, data.len() as u64])
            .words(&[owner.0, owner.1])
            .longs(&[0, entry_size as u64]);
        self.body.extend(data);
        self.headers.extend(header.0);
        (self.headers.len() / 64 - 1) as u32
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut names = self.names.clone();
        names.extend(b".shstrtab\0");
        let last = self.add(".shstrtab", 3, (0, 0), 0, 0, &names);
        // Past this many sections, ELF keeps the count and the name table's index in the first section header.
        let (count, names_index) = if last < 0xfeff { (last + 1, last) } else { (0, 0xffff) };
        if count == 0 {
            self.headers[32..44].copy_from_slice(&Record::default().longs(&[u64::from(last) + 1]).words(&[last]).0);
        }
        let header = Record(b"\x7fELF\x02\x01\x01\x33\x07\0\0\0\0\0\0\0".to_vec())
            .words(&[4 | 190 << 16, 1])
            .longs(&[0, 0, self.body.len() as u64])
            .words(&[0, 64, 64 << 16, count | names_index << 16]);
        self.body[..64].copy_from_slice(&header.0);
        self.body.extend(self.headers);
        self.body
    }
}
