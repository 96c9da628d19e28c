//! A thread's record of the lines at which it has made a NaN or an Inf. All of this runs only once it has made one.

use super::{Made, either, test, test_result};
use crate::emit::function::Writer;
use culprit_check_abi::{NAN_ORIGINS, NanOrigin, nan_origin};

const NAN_ORIGIN_BYTES: usize = size_of::<NanOrigin>();

fn place(writer: &mut Writer) -> (String, usize) {
    (writer.frame(), writer.thread_state("nan", NAN_ORIGINS * NAN_ORIGIN_BYTES))
}

/// A register with the local address of the first.
pub fn address(writer: &mut Writer) -> String {
    writer.state_address("nan", NAN_ORIGINS * NAN_ORIGIN_BYTES)
}

pub fn clear(writer: &mut Writer) {
    let (frame, at) = place(writer);
    for index in 0..NAN_ORIGINS {
        emit!(writer.emitter, "st.local.b32 [{frame}+{}], 0;", at + index * NAN_ORIGIN_BYTES);
    }
}

/// A register with the local address for a NaN origin at `site`: that site's own, or the first free one, or else the
/// last.
fn slot(writer: &mut Writer, site: &str) -> String {
    let ((frame, at), emitter) = (place(writer), &mut writer.emitter);
    let mut chosen = (at + (NAN_ORIGINS - 1) * NAN_ORIGIN_BYTES).to_string();
    for at in (0..NAN_ORIGINS - 1).rev().map(|index| at + index * NAN_ORIGIN_BYTES) {
        let known = emitter.value(32, "ld.local.b32", &format!("[{frame}+{at}]"));
        let is_free = emitter.value(1, "setp.eq.u32", &format!("{known}, 0"));
        let will_do = emitter.value(1, "setp.eq.or.u32", &format!("{known}, {site}, {is_free}"));
        chosen = emitter.value(64, "selp.b64", &format!("{at}, {chosen}, {will_do}"));
    }
    let frame = emitter.value(64, "mov.u64", &frame);
    emitter.value(64, "add.u64", &format!("{frame}, {chosen}"))
}

/// Puts an instruction's form and operands in these registers, if its result is worse than every operand.
fn capture(writer: &mut Writer, made: &Made, form: &str, operands: &[String]) {
    let source = made.arithmetic.operands;
    let [is_nan, is_bad] = [false, !made.is_absorbed].map(|or_infinite| test_result(writer, made, or_infinite));
    let [had_nan, had_bad] = [false, true].map(|or_infinite| {
        let tests: Vec<String> =
            made.operands.iter().map(|operand| test(writer, operand, source, or_infinite)).collect();
        either(writer, tests).unwrap_or_default()
    });
    let (emitter, code) = (&mut writer.emitter, made.arithmetic.code());
    let new_nan = emitter.value(1, "and.pred", &format!("{is_nan}, !{had_nan}"));
    let new_bad = emitter.value(1, "and.pred", &format!("{is_bad}, !{had_bad}"));
    // An Inf that turns into a NaN on the same line was the first.
    let first_nan = emitter.value(1, "setp.eq.and.u32", &format!("{form}, 0, {new_nan}"));
    emit!(emitter, "@{first_nan} mov.b32 {form}, {};", code | nan_origin::MADE_NAN | nan_origin::FROM_INF);
    emit!(emitter, "@{new_bad} selp.b32 {form}, {}, {code}, {is_nan};", code | nan_origin::MADE_NAN);
    let is_new = emitter.value(1, "or.pred", &format!("{first_nan}, {new_bad}"));
    for (kept, operand) in operands.iter().zip(&made.operands) {
        emit!(emitter, "@{is_new} mov.b{} {kept}, {operand};", source.layout().0);
    }
}

/// Writes a NaN origin if one of these made a NaN or an Inf. They are on one line, and have operands of one width.
fn note_line(writer: &mut Writer, line: &[Made]) {
    let (bits, count) = (line[0].arithmetic.operands.layout().0, line.iter().map(|made| made.operands.len()).max());
    let form = writer.emitter.copy(32, "0");
    let operands = Vec::from_iter((0..count.unwrap_or(0)).map(|_| writer.emitter.copy(bits, "0")));
    line.iter().for_each(|made| capture(writer, made, &form, &operands));
    let (is_none, done) = (writer.emitter.value(1, "setp.eq.u32", &format!("{form}, 0")), writer.emitter.label());
    emit!(writer.emitter, "@{is_none} bra {done};");
    let place = writer.call_place(line[0].index);
    let [_, _, (_, site), (_, caller)] = place.fields();
    let (slot, emitter) = (slot(writer, site), &mut writer.emitter);
    let known = emitter.value(32, "ld.local.b32", &format!("[{slot}]"));
    let from_inf = emitter.value(32, "and.b32", &format!("{form}, {}", nan_origin::FROM_INF));
    let is_known = emitter.value(1, "setp.eq.u32", &format!("{known}, {site}"));
    let is_stale = emitter.value(1, "setp.ne.and.u32", &format!("{from_inf}, 0, {is_known}"));
    emit!(emitter, "@{is_stale} bra {done};");
    for (offset, word) in [site, caller, &form].into_iter().enumerate() {
        emit!(emitter, "st.local.b32 [{slot}+{}], {word};", 4 * offset);
    }
    for (offset, operand) in operands.iter().enumerate() {
        let at = std::mem::offset_of!(NanOrigin, operands) + 8 * offset;
        emit!(emitter, "st.local.b{bits} [{slot}+{at}], {operand};");
    }
    emit!(emitter, "{done}:");
}

/// A line's instructions share the code that writes, since that is most of what the driver has to compile.
pub fn note(writer: &mut Writer, all: &[Made]) {
    let steps = &writer.body.steps;
    let key = |made: &Made| (&steps[made.index].frames, made.arithmetic.operands.layout().0);
    all.chunk_by(|one, next| key(one) == key(next)).for_each(|line| note_line(writer, line));
}
