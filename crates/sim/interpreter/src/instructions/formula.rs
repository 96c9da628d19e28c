//! Operations whose result in a lane depends on that lane's inputs alone.

use crate::code::{Class, LANES, Lanes, Op, Scalar, Slot, Step, each_lane};
use crate::decode::{Action, Decoder, Kind, Value};
use crate::machine::{Context, Warp};
use crate::vectors::{Element, Handlers, Isa, lanes_where};

#[derive(Clone, Copy)]
pub struct Formula {
    pub action: Action,
    pub class: Class,
}

impl Formula {
    pub fn new(class: Class, handlers: Handlers) -> Self {
        Self { action: Action::new(Kind::Pure, handlers), class }
    }

    pub fn mode(self, mode: u32) -> Self {
        Self { action: self.action.mode(mode), ..self }
    }

    pub fn kind(self, kind: Kind) -> Self {
        Self { action: Action { kind, ..self.action }, ..self }
    }
}

impl Decoder<'_> {
    pub fn apply(&mut self, formula: Formula, inputs: &[Value]) -> Value {
        self.compute(formula.action, formula.class, inputs)
    }
}

/// What a formula can give.
pub trait Output: Copy + Default {
    const CLASS: Class;

    fn write<I: Isa>(warp: &mut Warp, op: &Op, values: Lanes<Self>);
}

impl<T: Element> Output for T {
    const CLASS: Class = if size_of::<T>() == 4 { Class::Narrow } else { Class::Wide };

    #[inline(always)]
    fn write<I: Isa>(warp: &mut Warp, op: &Op, values: Lanes<T>) {
        warp.registers.write::<I, T>(op.slots[0], values);
    }
}

/// A test's result is XORed with the op's mode, so one handler also serves for its opposite.
impl Output for bool {
    const CLASS: Class = Class::Predicate;

    #[inline(always)]
    fn write<I: Isa>(warp: &mut Warp, op: &Op, values: Lanes<bool>) {
        warp.registers.write_predicate(op.slots[0], lanes_where!(|lane| values[lane]) ^ op.mode);
    }
}

/// The [`Handlers`] of a formula that is computed for all lanes at once. It must be harmless on any bits, since lanes
/// that are not running hold leftovers. A leading name is bound to the op's mode.
macro_rules! lane_handlers {
    ($($mode:ident,)? |$($input:ident: $type:ty),+| -> $output:ty $body:block) => {{
        #[inline(always)]
        fn run<I: $crate::vectors::Isa>(
            warp: &mut $crate::machine::Warp,
            op: &$crate::code::Op,
            _: &mut $crate::machine::Context,
        ) -> $crate::code::Step {
            let [_, $($input,)+ ..] = &op.slots;
            $(let $input = warp.registers.lanes::<$type>(*$input);)+
            $(let $mode = op.mode;)?
            let values = $crate::vectors::per_lane!(|lane| {
                $(let $input = $input[lane];)+
                $body
            });
            <$output as $crate::instructions::formula::Output>::write::<I>(warp, op, values);
            $crate::code::Step::NEXT
        }
        $crate::vectors::vectorised!(run::<I>)
    }};
}
pub(super) use lane_handlers;

/// The same as a [`Formula`].
macro_rules! lanes {
    ($($mode:ident,)? |$($input:ident: $type:ty),+| -> $output:ty $body:block) => {
        $crate::instructions::formula::Formula::new(
            <$output as $crate::instructions::formula::Output>::CLASS,
            $crate::instructions::formula::lane_handlers!($($mode,)? |$($input: $type),+| -> $output $body),
        )
    };
}
pub(super) use lanes;

/// A formula that is computed one running lane at a time. It costs almost nothing to compile.
pub fn scalar(class: Class, function: Scalar) -> Formula {
    Formula { action: Action { scalar: function, ..Action::new(Kind::Pure, Handlers::plain(run_scalar)) }, class }
}

fn run_scalar(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    let mut results = [0; LANES];
    for lane in each_lane(warp.registers.mask) {
        let get = |slot: Slot| warp.registers.get(slot, lane);
        let [_, a, b, c, d, _] = op.slots;
        results[lane] = (op.scalar)([get(a), get(b), get(c), get(d)], op.mode);
    }
    warp.registers.set_each(op.slots[0], &results);
    Step::NEXT
}

/// A function of the bits of up to three predicates.
macro_rules! logic {
    (|$($input:ident),+| $body:expr) => {
        $crate::instructions::formula::Formula::new(
            $crate::code::Class::Predicate,
            $crate::vectors::Handlers::plain(|warp, op, _| {
                let [_, $($input,)+ ..] = op.slots;
                $(let $input = warp.registers.predicate($input);)+
                warp.registers.write_predicate(op.slots[0], $body);
                $crate::code::Step::NEXT
            }),
        )
    };
}
pub(super) use logic;
