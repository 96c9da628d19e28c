//! An instruction's modifiers. Decoding takes those that it understands, and one left over makes it unsupported.

use super::{Decoder, Limit, Lowered};
use crate::code::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Pred,
    B8,
    B16,
    B32,
    B64,
    B128,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    U16x2,
    S16x2,
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Tf32,
    F32,
    F64,
    E4m3x2,
    E5m2x2,
}

use Type::*;

impl Type {
    fn named(word: &str) -> Option<Self> {
        Some(match word {
            "pred" => Pred,
            "b8" => B8,
            "b16" => B16,
            "b32" => B32,
            "b64" => B64,
            "b128" => B128,
            "u8" => U8,
            "u16" => U16,
            "u32" => U32,
            "u64" => U64,
            "s8" => S8,
            "s16" => S16,
            "s32" => S32,
            "s64" => S64,
            "u16x2" => U16x2,
            "s16x2" => S16x2,
            "f16" => F16,
            "f16x2" => F16x2,
            "bf16" => Bf16,
            "bf16x2" => Bf16x2,
            "tf32" => Tf32,
            "f32" => F32,
            "f64" => F64,
            "e4m3x2" => E4m3x2,
            "e5m2x2" => E5m2x2,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Pred => 1,
            B8 | U8 | S8 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
            B128 => 128,
        }
    }

    pub fn class(self) -> Class {
        match self.bits() {
            1 => Class::Predicate,
            ..=32 => Class::Narrow,
            _ => Class::Wide,
        }
    }

    pub fn is_wide(self) -> bool {
        self.class() == Class::Wide
    }

    pub fn is_signed(self) -> bool {
        matches!(self, S8 | S16 | S32 | S64 | S16x2)
    }

    pub fn is_float(self) -> bool {
        matches!(self, F16 | F16x2 | Bf16 | Bf16x2 | Tf32 | F32 | F64 | E4m3x2 | E5m2x2)
    }

    /// A single integer that fits a register.
    pub fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Pred | B128 | U16x2 | S16x2)
    }

    /// The type of each half of a packed pair.
    pub fn half(self) -> Option<Self> {
        match self {
            U16x2 => Some(U16),
            S16x2 => Some(S16),
            F16x2 => Some(F16),
            Bf16x2 => Some(Bf16),
            _ => None,
        }
    }
}

impl Decoder<'_> {
    pub fn has(&mut self, word: &str) -> bool {
        self.choice(&[word]).is_some()
    }

    /// Takes the first modifier that is one of `words`, and says which.
    pub fn choice(&mut self, words: &[&str]) -> Option<usize> {
        self.take(|modifier| words.iter().position(|&word| word == modifier))
    }

    pub fn required(&mut self, words: &[&str]) -> Lowered<usize> {
        self.choice(words).ok_or(Limit::Instruction)
    }

    /// Drops modifiers that make no difference here.
    pub fn ignore(&mut self, words: &[&str]) {
        self.modifiers.retain(|modifier| !words.contains(modifier));
    }

    /// Takes the first type.
    pub fn ty(&mut self) -> Lowered<Type> {
        self.take(Type::named).ok_or(Limit::Instruction)
    }

    pub fn ty_among(&mut self, allowed: &[Type]) -> Lowered<Type> {
        self.ty().ok().filter(|ty| allowed.contains(ty)).ok_or(Limit::Instruction)
    }

    pub fn peek_ty(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|modifier| Type::named(modifier))
    }

    pub fn take<T>(&mut self, recognise: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, found) = self.modifiers.iter().enumerate().find_map(|(at, word)| Some((at, recognise(word)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }
}
