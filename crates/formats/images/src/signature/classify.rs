//! From a demangled type to what is known of its layout.

use super::{Class, Element, Number};

pub(super) fn class(text: &str) -> Class {
    let (text, _) = unqualified(text);
    match text.strip_suffix(['*', '&']).map(unqualified) {
        Some((target, is_const)) => Class::Pointer { to: element(target), is_const },
        None => match element(text) {
            Element::Unknown | Element::Void | Element::Pointer => Class::Other,
            value => Class::Scalar(value),
        },
    }
}

/// A type without its trailing qualifiers, and whether `const` was one.
fn unqualified(mut text: &str) -> (&str, bool) {
    let mut is_const = false;
    while let Some((rest, qualifier @ ("const" | "volatile" | "restrict"))) = text.rsplit_once(' ') {
        is_const |= qualifier == "const";
        text = rest;
    }
    (text, is_const)
}

fn element(text: &str) -> Element {
    let numeric = || number(text).map(Element::Number).or_else(|| vector(text)).or_else(|| complex(text));
    match text {
        "void" => Element::Void,
        _ if text.ends_with('*') => Element::Pointer,
        _ => numeric().unwrap_or(Element::Unknown),
    }
}

fn number(text: &str) -> Option<Number> {
    Some(match text {
        "bool" => Number::Bool,
        "char" | "signed char" => Number::I8,
        "short" => Number::I16,
        "int" => Number::I32,
        "long" | "long long" => Number::I64,
        "unsigned char" => Number::U8,
        "unsigned short" => Number::U16,
        "unsigned int" => Number::U32,
        "unsigned long" | "unsigned long long" => Number::U64,
        "__half" | "c10::Half" | "_Float16" | "cutlass::half_t" | "Eigen::half" => Number::F16,
        "__nv_bfloat16" | "c10::BFloat16" | "cutlass::bfloat16_t" | "Eigen::bfloat16" => Number::Bf16,
        "float" => Number::F32,
        "double" => Number::F64,
        _ => return None,
    })
}

fn vector(text: &str) -> Option<Element> {
    // CUDA 13 spells out the alignment of its 32-byte vectors.
    let text = text.strip_suffix("_16a").or(text.strip_suffix("_32a")).unwrap_or(text);
    let [.., lanes @ b'1'..=b'4'] = *text.as_bytes() else { return None };
    let number = match &text[..text.len() - 1] {
        "uchar" => Number::U8,
        "ushort" => Number::U16,
        "uint" | "dim" => Number::U32,
        "longlong" => Number::I64,
        "ulong" | "ulonglong" => Number::U64,
        lane @ ("char" | "short" | "int" | "long" | "float" | "double" | "__half" | "__nv_bfloat16") => number(lane)?,
        _ => return None,
    };
    (!text.starts_with("dim") || lanes == b'3').then_some(Element::Vector(number, lanes - b'0'))
}

fn complex(text: &str) -> Option<Element> {
    let (template, part) = text.strip_suffix('>')?.split_once('<')?;
    // Thrust and libcu++ put versioned inline namespaces in between.
    let is_known = ["std::", "cuda::std::", "thrust::", "c10::"].iter().any(|library| template.starts_with(library));
    number(part.trim()).filter(|_| is_known && template.ends_with("::complex")).map(Element::Complex)
}

impl super::Parameter {
    /// What a pointer points to: `float*` for `float**`.
    pub fn pointee(&self) -> Option<Self> {
        let text = unqualified(&self.text).0.strip_suffix('*')?;
        Some(Self { text: text.to_owned(), class: class(text) })
    }
}
