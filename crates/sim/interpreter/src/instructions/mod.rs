//! What each instruction means. A family's file holds both its decoding and the handlers that it decodes to.

mod asynchronous;
mod atomic;
pub mod barrier;
mod bits;
pub mod call;
pub mod collective;
mod compare;
pub mod control;
mod convert;
mod device_runtime;
mod float;
mod formula;
mod half;
mod integer;
mod matrix;
mod memory;
pub mod moves;
mod printf;
pub mod special;
mod system;
mod tensor;
mod texture;
mod transfer;
mod video;

use crate::decode::{Decoder, Limit, Lowered, Type};

/// Lowers the decoder's current instruction, whose opcode starts with `name`.
pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    match name {
        "add" | "sub" | "mul" | "mad" | "fma" | "div" | "abs" | "neg" | "min" | "max" | "rcp" | "sqrt" | "rsqrt"
        | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" | "testp" => match d.peek_ty() {
            Some(Type::F32 | Type::F64) => float::lower(d, name),
            Some(ty) if ty.is_float() => half::lower(d, name),
            _ => integer::lower(d, name),
        },
        "addc" | "subc" | "madc" | "mul24" | "mad24" | "sad" | "rem" | "dp4a" | "dp2a" => integer::lower(d, name),
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "bfind" | "fns"
        | "brev" | "bfe" | "bfi" | "szext" | "bmsk" | "prmt" => bits::lower(d, name),
        "setp" | "set" | "selp" | "slct" => compare::lower(d, name),
        "mov" => moves::lower(d),
        "cvt" => convert::lower(d),
        "ld" | "ldu" | "st" | "cvta" | "isspacep" | "prefetch" | "prefetchu" | "applypriority" | "discard"
        | "createpolicy" => memory::lower(d, name),
        "atom" | "red" | "fence" | "membar" => atomic::lower(d, name),
        "ldmatrix" | "stmatrix" => matrix::lower(d, name),
        "mma" | "wmma" => tensor::lower(d, name),
        "tex" | "tld4" => texture::lower_texture(d, name == "tld4"),
        "suld" | "sust" => texture::lower_surface(d, name == "suld"),
        "cp" | "mbarrier" => asynchronous::lower(d, name),
        "bar" | "barrier" if d.has("warp") => collective::lower(d, "bar"),
        "bar" | "barrier" => barrier::lower(d),
        "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => collective::lower(d, name),
        "bra" | "brx" | "exit" | "trap" | "brkpt" | "nanosleep" | "pmevent" | "griddepcontrol" | "setmaxnreg" => {
            control::lower(d, name)
        }
        "call" | "ret" | "alloca" | "stacksave" | "stackrestore" => call::lower(d, name),
        _ if name.starts_with('v') => video::lower(d, name),
        _ => Err(Limit::Instruction),
    }
}

/// A noun phrase for an instruction that is not supported.
pub fn describe(opcode: &str) -> String {
    let family = match opcode.split('.').next().unwrap_or_default() {
        "mma" | "wmma" | "wgmma" | "tcgen05" | "ldmatrix" | "stmatrix" | "movmatrix" => "tensor-core ",
        "tex" | "tld4" | "txq" | "istypep" => "texture ",
        "suld" | "sust" | "sured" | "suq" => "surface ",
        _ if opcode.contains(".tensor") || opcode.contains(".bulk") || opcode.starts_with("tensormap") => "TMA ",
        "mapa" | "getctarank" => "cluster ",
        _ if opcode.contains("cluster") => "cluster ",
        _ => "",
    };
    format!("the {family}instruction `{opcode}`")
}
