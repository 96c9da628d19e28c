//! A thread's record of the lines at which it has made a NaN or an Inf. All of this runs only once it has made one.

use super::{MOST_VALUES, Made};
use crate::Result;
use crate::emit::NAN_STEPS;
use crate::emit::function::Writer;
use culprit_check_abi::{NAN_ORIGINS, NanOrigin, NanStep, Operation, Root, nan_step};

const NAN_ORIGIN_BYTES: usize = size_of::<NanOrigin>();
const VALUES_BYTES: usize = 8 * MOST_VALUES;
pub const STATE_BYTES: usize = NAN_ORIGINS * NAN_ORIGIN_BYTES + VALUES_BYTES;

/// A register with the local address of the first.
pub fn address(writer: &mut Writer) -> String {
    writer.state_address("nan", NAN_ORIGINS * NAN_ORIGIN_BYTES)
}

pub fn clear(writer: &mut Writer) {
    let (frame, at) = (writer.frame(), writer.thread_state("nan", NAN_ORIGINS * NAN_ORIGIN_BYTES));
    for index in 0..NAN_ORIGINS {
        emit!(writer.emitter, "st.local.b32 [{frame}+{}], 0;", at + index * NAN_ORIGIN_BYTES);
    }
}

/// Has the runtime look for origins among these instructions. Their results and
/// operands go into the frame, and all else about them into a table, so that there is little to compile.
pub fn note(writer: &mut Writer, all: &[Made]) -> Result<()> {
    let (frame, at) = (writer.frame(), writer.thread_state("nan values", VALUES_BYTES));
    let (steps, first, mut values) = (&writer.body.steps, writer.whole.nan_steps.len(), Vec::<String>::new());
    let key = |made: &Made| (&steps[made.index].frames, made.arithmetic.operands.layout().0);
    for (number, made) in all.iter().enumerate() {
        let result = (writer.register(made.result), made.arithmetic.result);
        let operands = made.operands.iter().map(|operand| (operand.clone(), made.arithmetic.operands));
        let mut places = [0; 4];
        for (place, (value, real)) in places.iter_mut().zip([result].into_iter().chain(operands)) {
            *place = values.iter().position(|known| *known == value).unwrap_or(values.len()) as u8;
            if usize::from(*place) == values.len() {
                emit!(writer.emitter, "st.local.b{} [{frame}+{}], {value};", real.layout().0, at + 8 * values.len());
                values.push(value);
            }
        }
        let flags = [
            (made.is_absorbed, nan_step::IS_ABSORBED),
            (made.arithmetic.opcode == "pow", nan_step::IS_POWER),
            (made.arithmetic.opcode == "log", nan_step::IS_LOGARITHM),
            (!writer.is_users(made.index), nan_step::HAS_CALLER),
            (all.get(number + 1).is_none_or(|next| key(next) != key(made)), nan_step::ENDS_LINE),
            (number + 1 == all.len(), nan_step::IS_LAST),
        ];
        let flags = flags.iter().filter(|(holds, _)| *holds).fold(0, |all, (_, flag)| all | flag);
        let site = writer.marked_site(made.index, Operation::Call, Root::Various, 0);
        writer.whole.nan_steps.extend(NanStep { site, code: made.arithmetic.code(), flags, places }.words());
    }
    writer.parked(|writer| {
        let (origins, values) = (address(writer), writer.state_address("nan values", VALUES_BYTES));
        let table = writer.emitter.value(64, "mov.u64", NAN_STEPS);
        let step = writer.emitter.offset(64, table, 8 * first as i64);
        let caller = if writer.is_kernel { "0".into() } else { writer.context(32, 8) };
        let arguments = [[(64, &*origins)], [(64, &values)], [(64, &step)], [(32, &caller)]];
        writer.call_runtime("__culprit_note_origins", &arguments.each_ref().map(|it| &it[..]), &[]);
        Ok(())
    })
}
