//! Finds, tests and clears the bits that say which bytes are unwritten.

use super::super::Setting;
use crate::emit::function::Writer;
use culprit_check_abi::{PAGE_SHIFT, ShadowMap};
use std::collections::BTreeMap;

/// A test may read one word past the last that it needs.
const OVERREACH: u32 = 4;

/// An address of the program's, in a register.
#[derive(Clone, PartialEq)]
pub enum BitAddress {
    Global(String),
    /// It has 32 bits.
    Shared(String),
}

/// Where the bits are for a run of bytes.
pub struct Bits {
    space: &'static str,
    /// The word that has the first byte's, if the predicate `exists` holds.
    word: String,
    exists: String,
    /// Its low five bits are that byte's place in the word.
    address: String,
}

/// The shared address of the shadow of shared memory.
pub fn room(writer: &mut Writer) -> String {
    writer.shared_room("init", 1, OVERREACH)
}

/// At the kernel's start.
pub fn make_shared_unwritten(writer: &mut Writer) {
    let room = room(writer);
    writer.fill_shared_room(&room, 1, -1);
}

impl Bits {
    pub fn at(writer: &mut Writer, spot: &BitAddress, offset: i64, when: Option<&str>) -> Self {
        let (space, word, exists, address) = match spot {
            BitAddress::Global(base) => {
                let address = writer.emitter.offset(64, base.clone(), offset);
                let (page, exists) = writer.shadow_page(ShadowMap::Init, &address);
                let low = writer.emitter.value(32, "cvt.u32.u64", &address);
                let within = writer.emitter.value(32, "bfe.u32", &format!("{low}, 5, {}", PAGE_SHIFT - 5));
                ("global", writer.emitter.value(64, "mad.wide.u32", &format!("{within}, 4, {page}")), exists, low)
            }
            BitAddress::Shared(base) => {
                let (room, span, emitter) = (room(writer), writer.setting(Setting::SharedSpan), &mut writer.emitter);
                let address = emitter.offset(32, base.clone(), offset);
                // The bits above are the block's place in its cluster.
                let own = emitter.value(32, "and.b32", &format!("{address}, {}", (1 << 24) - 1));
                let exists = emitter.value(1, "setp.lt.u32", &format!("{own}, {span}"));
                let within = emitter.value(32, "shr.u32", &format!("{own}, 5"));
                ("shared", emitter.value(32, "mad.lo.s32", &format!("{within}, 4, {room}")), exists, address)
            }
        };
        Self { space, word, exists: writer.emitter.and(exists, when), address }
    }

    /// A predicate that holds if a run of this many bytes may need words of another page's shadow.
    pub fn leaves_page(&self, writer: &mut Writer, bytes: i64) -> String {
        let page = 1 << PAGE_SHIFT;
        let within = writer.emitter.value(32, "and.b32", &format!("{}, {}", self.address, page - 1));
        writer.emitter.value(1, "setp.ge.u32", &format!("{within}, {}", page - bytes - 64))
    }

    /// Leaves the words of such a run unread.
    pub fn unless(mut self, writer: &mut Writer, predicate: &str) -> Self {
        self.exists = writer.emitter.value(1, "and.pred", &format!("{}, !{predicate}", self.exists));
        self
    }

    fn load(&self, writer: &mut Writer, number: i64) -> String {
        let bits = writer.emitter.copy(32, "0");
        emit!(writer.emitter, "@{} ld.{}.b32 {bits}, [{}+{}];", self.exists, self.space, self.word, 4 * number);
        bits
    }

    /// A register that is not zero if any of these bytes is unwritten. `masks` has one for each 32 bytes, by its
    /// number, and the first byte has this `alignment`.
    pub fn test(&self, writer: &mut Writer, masks: &BTreeMap<i64, u32>, alignment: u32) -> String {
        let (mut words, mut found) = (BTreeMap::new(), "0".to_owned());
        let mut word =
            |writer: &mut Writer, number| words.entry(number).or_insert_with(|| self.load(writer, number)).clone();
        for (&number, &mask) in masks {
            let low = word(writer, number);
            let (bits, mask) = if mask.ilog2() < alignment {
                (low, self.shifted(writer, mask))
            } else {
                let high = word(writer, number + 1);
                let bits = writer.emitter.value(32, "shf.r.wrap.b32", &format!("{low}, {high}, {}", self.address));
                (bits, mask.to_string())
            };
            let unwritten = writer.emitter.value(32, "and.b32", &format!("{bits}, {mask}"));
            found = writer.emitter.value(32, "or.b32", &format!("{unwritten}, {found}"));
        }
        found
    }

    fn shifted(&self, writer: &mut Writer, mask: u32) -> String {
        writer.emitter.value(32, "shf.l.wrap.b32", &format!("0, {mask}, {}", self.address))
    }

    /// For a write of this many bytes, as far as their bits are in one word.
    pub fn clear(&self, writer: &mut Writer, bytes: i64) {
        let own = self.shifted(writer, u32::MAX >> (32 - bytes));
        self.clear_bits(writer, &own);
    }

    /// The same, for a write that ends here.
    pub fn clear_back(&self, writer: &mut Writer, bytes: i64) {
        let above = writer.emitter.value(32, "not.b32", &self.address);
        let own = writer.emitter.value(32, "shf.r.wrap.b32", &format!("{}, 0, {above}", u32::MAX << (32 - bytes)));
        self.clear_bits(writer, &own);
    }

    fn clear_bits(&self, writer: &mut Writer, own: &str) {
        let bits = self.load(writer, 0);
        let unwritten = writer.emitter.value(32, "and.b32", &format!("{bits}, {own}"));
        let is_first = writer.emitter.value(1, "setp.ne.u32", &format!("{unwritten}, 0"));
        let rest = writer.emitter.value(32, "not.b32", own);
        emit!(writer.emitter, "@{is_first} red.{}.and.b32 [{}], {rest};", self.space, self.word);
    }
}
