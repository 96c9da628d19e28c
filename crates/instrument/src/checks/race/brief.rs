//! A thread's part in the race check, kept in registers. `Brief` in `device/order.h` says when and why.

use crate::Result;
use crate::emit::emitter::Argument;
use crate::emit::function::Writer;
use culprit_check_abi::RaceThread;
use std::mem::offset_of;

/// Where a `Thread` has each field of a `Brief`, and then its clock and its filter.
const PLACES: [usize; 7] = [
    offset_of!(RaceThread, first_serial),
    offset_of!(RaceThread, index),
    offset_of!(RaceThread, block),
    offset_of!(RaceThread, count),
    offset_of!(RaceThread, first_cell),
    offset_of!(RaceThread, clock),
    offset_of!(RaceThread, written),
];
/// The runtime stops watching long before this, so the clock need not go on, and never wraps.
const LATEST: u32 = 1 << 30;

pub struct Brief {
    fields: [String; 5],
    clock: String,
    written: String,
    traits: u32,
}

impl Brief {
    pub fn new(writer: &mut Writer, traits: u32, is_active: Option<&str>) -> Result<Self> {
        let (serial, emitter) = (writer.first_serial(), &mut writer.emitter);
        let (clock, written) = (emitter.value(32, "mov.u32", "0"), emitter.value(64, "mov.u64", "0"));
        let brief = Self { fields: std::array::from_fn(|_| emitter.narrow()), clock, written, traits };
        writer.only_if(is_active, |writer| {
            writer.call_runtime("__culprit_brief", &[&[(64, &serial)]], &brief.fields());
            Ok(())
        })?;
        Ok(brief)
    }

    fn fields(&self) -> [(u32, &str); 5] {
        self.fields.each_ref().map(|field| (32, field.as_str()))
    }

    pub fn first_cell(&self) -> &str {
        &self.fields[4]
    }

    pub fn next_phase(&self, writer: &mut Writer) -> Result<()> {
        let next = writer.emitter.offset(32, self.clock.clone(), 1);
        emit!(writer.emitter, "min.u32 {}, {next}, {LATEST};", self.clock);
        emit!(writer.emitter, "mov.u64 {}, 0;", self.written);
        Ok(())
    }

    pub fn touch(&self, writer: &mut Writer, function: &str, arguments: &[Argument], is_open: &str) {
        let own: [Argument; 3] = [&self.fields(), &[(32, &self.clock)], &[(64, &self.written)]];
        let results = [(64, self.written.as_str()), (32, is_open)];
        writer.call_runtime(&format!("{function}_briefly"), &[&own, arguments].concat(), &results);
    }

    /// Writes the whole `Thread` at the local address `state`.
    pub fn unfold(&self, writer: &mut Writer, state: &str) {
        let (serial, traits) = (writer.first_serial(), self.traits.to_string());
        let (clock, written, first_cell) = ([(32, &*self.clock)], [(64, &*self.written)], [(32, self.first_cell())]);
        let arguments = [[(64, state)], [(64, &serial)], [(32, &traits)], clock, written, first_cell];
        writer.call_runtime("__culprit_unfold", &arguments.each_ref().map(|it| &it[..]), &[]);
    }

    /// Reads all of it back, so that none lives across the slow call. The compiler would spill it on the quick path
    /// too.
    pub fn fold(&self, writer: &mut Writer, state: &str) {
        let all = self.fields().into_iter().chain([(32, self.clock.as_str()), (64, &self.written)]);
        for ((bits, register), at) in all.zip(PLACES) {
            emit!(writer.emitter, "ld.local.b{bits} {register}, [{state}+{at}];");
        }
    }
}
