//! Reads and writes an instruction's operands. A register may be wider than the type that it is used as.

use super::{Binding, Decoder, Home, Limit, Lowered, Type, Value, require};
use crate::code::Class;
use crate::instructions::{moves, special};
use crate::machine::Via;
use crate::program::Symbol;
use culprit_ptx::{Operand, OperandKind};

/// A memory operand. Its base is narrow only if it is an offset in shared, local or parameter space.
#[derive(Clone, Copy)]
pub struct Address {
    pub via: Via,
    pub base: Value,
    pub offset: i64,
}

impl<'a> Decoder<'a> {
    pub fn operand(&self, index: usize) -> Lowered<&'a Operand> {
        self.operands.get(index).ok_or(Limit::Instruction)
    }

    pub fn constant(&mut self, class: Class, bits: u64) -> Value {
        self.graph.value(class, Home::Constant(if class == Class::Narrow { bits & 0xffff_ffff } else { bits }))
    }

    pub fn narrow(&mut self, bits: u32) -> Value {
        self.constant(Class::Narrow, bits.into())
    }

    pub fn known(&self, value: Value) -> Option<u64> {
        if let Home::Constant(bits) = self.graph.home(value) { Some(bits) } else { None }
    }

    pub fn input(&mut self, index: usize, ty: Type) -> Lowered<Value> {
        self.read(self.operand(index)?, ty)
    }

    /// All the operands after the first, of which there must be `N`.
    pub fn inputs<const N: usize>(&mut self, types: [Type; N]) -> Lowered<[Value; N]> {
        require(self.operands.len() == N + 1)?;
        let mut values = [Value(0); N];
        for (index, ty) in types.into_iter().enumerate() {
            values[index] = self.input(index + 1, ty)?;
        }
        Ok(values)
    }

    /// The same, with 8-bit and 16-bit integers extended to fill their register.
    pub fn extended_inputs<const N: usize>(&mut self, types: [Type; N]) -> Lowered<[Value; N]> {
        let values = self.inputs(types)?;
        Ok(std::array::from_fn(|index| moves::extend(self, values[index], types[index])))
    }

    pub fn read(&mut self, operand: &Operand, ty: Type) -> Lowered<Value> {
        let value = match (&operand.kind, ty) {
            (_, Type::B128) => return Err(Limit::Instruction),
            (&OperandKind::Integer(value), Type::F32) => self.narrow((value as f32).to_bits()),
            (&OperandKind::Integer(value), Type::F64) => self.constant(Class::Wide, (value as f64).to_bits()),
            (&OperandKind::Integer(value), _) => self.constant(ty.class(), value as u64),
            (&OperandKind::F32(bits), Type::F64) => {
                self.constant(Class::Wide, f64::from(f32::from_bits(bits)).to_bits())
            }
            (&OperandKind::F32(bits), _) if ty.bits() == 32 => self.narrow(bits),
            (&OperandKind::F64(bits), _) if ty.bits() == 32 => self.narrow((f64::from_bits(bits) as f32).to_bits()),
            (&OperandKind::F64(bits), _) if ty.bits() == 64 => self.constant(Class::Wide, bits),
            (&OperandKind::Not(name), Type::Pred) => {
                let predicate = self.named(&self.source[name], 0, ty)?;
                moves::not(self, predicate)
            }
            (&OperandKind::Name { name, offset }, _) => self.named(&self.source[name], offset, ty)?,
            (OperandKind::Vector(only), _) if only.len() == 1 => self.read(&only[0], ty)?,
            _ => return Err(Limit::Instruction),
        };
        Ok(value)
    }

    fn named(&mut self, name: &str, offset: i64, ty: Type) -> Lowered<Value> {
        let value = match self.names.find(name) {
            Some(Binding::Register(value)) => value,
            None if name.starts_with('%') => special::register(self, name)?,
            _ => {
                let Address { base, offset: start, .. } = self.symbol(name)?;
                let address = moves::displace(self, base, start.wrapping_add(offset));
                return moves::resize(self, address, ty.class(), false);
            }
        };
        let value = moves::resize(self, value, ty.class(), ty.is_signed())?;
        require(offset == 0 || ty.is_integer())?;
        Ok(moves::displace(self, value, offset))
    }

    /// The address of a variable or function, in its own space.
    fn symbol(&mut self, name: &str) -> Lowered<Address> {
        let program = self.module.program();
        let (via, address) = match self.names.find(name) {
            Some(Binding::Local(offset)) => {
                return Ok(Address { via: Via::Local, base: self.frame, offset: offset.into() });
            }
            Some(Binding::Shared(offset)) => (Via::Shared, offset.into()),
            Some(Binding::Argument(offset)) => (Via::Parameter, offset.into()),
            Some(_) => return Err(Limit::Instruction),
            None => match program.symbol(self.text, name) {
                Some(Symbol::Function(function)) => (Via::Global, self.module.function_address(function)),
                Some(Symbol::Variable(index)) => (Via::Global, self.module.addresses()[index]),
                Some(Symbol::Shared(text, index)) => {
                    let variable = &program.texts[text].syntax.variables[index];
                    let offset = program.footprint(self.kernel).shared_offset(text, variable);
                    (Via::Shared, offset.ok_or(Limit::Instruction)?.into())
                }
                Some(Symbol::Texture) => return Err(Limit::Feature(format!("the texture or surface `{name}`"))),
                None => return Err(Limit::Feature(format!("`{name}`, a name that no PTX of the program defines"))),
            },
        };
        let class = if via == Via::Global { Class::Wide } else { Class::Narrow };
        Ok(Address { via, base: self.constant(class, address), offset: 0 })
    }

    /// Only a kernel has a parameter space. Elsewhere, a parameter that has an address is in local memory.
    pub fn actual_space(&self, via: Via) -> Via {
        if via == Via::Parameter && !self.function.is_kernel { Via::Local } else { via }
    }

    pub fn address(&mut self, index: usize, via: Via) -> Lowered<Address> {
        let OperandKind::Address { base, offset } = self.operand(index)?.kind else { return Err(Limit::Instruction) };
        let mut address = match base.map(|name| &self.source[name]).map(|name| (name, self.names.find(name))) {
            None => Address { via, base: self.constant(Class::Wide, 0), offset: 0 },
            Some((_, Some(Binding::Register(base)))) => Address { via: self.actual_space(via), base, offset: 0 },
            Some((name, _)) => match self.symbol(name)? {
                variable @ Address { via: Via::Global, .. } if via == Via::Constant => Address { via, ..variable },
                variable => variable,
            },
        };
        address.offset = address.offset.wrapping_add(offset);
        match (self.graph.class(address.base), address.via) {
            (Class::Wide, _) | (Class::Narrow, Via::Shared | Via::Local | Via::Parameter) => Ok(address),
            _ => Err(Limit::Feature("a 32-bit address of global or constant memory".into())),
        }
    }

    /// Assigns a value of type `ty` to the first operand.
    pub fn output(&mut self, value: Value, ty: Type) -> Lowered {
        self.write(self.operand(0)?, value, ty)
    }

    pub fn write(&mut self, operand: &Operand, value: Value, ty: Type) -> Lowered {
        match &operand.kind {
            &OperandKind::Name { name, offset: 0 } => self.assign(&self.source[name], value, ty),
            OperandKind::Vector(only) if only.len() == 1 => self.write(&only[0], value, ty),
            _ => Err(Limit::Instruction),
        }
    }

    pub fn assign(&mut self, name: &str, value: Value, ty: Type) -> Lowered {
        match self.names.find(name) {
            Some(Binding::Register(target)) => moves::copy_resized(self, target, value, ty.is_signed()),
            None => require(name == "_"),
            _ => Err(Limit::Instruction),
        }
    }

    /// The names in a first operand of the form `d` or `d|p`.
    pub fn output_names(&self) -> Lowered<(&'a str, Option<&'a str>)> {
        match self.operand(0)?.kind {
            OperandKind::Name { name, offset: 0 } => Ok((&self.source[name], None)),
            OperandKind::Pair(first, second) => Ok((&self.source[first], Some(&self.source[second]))),
            _ => Err(Limit::Instruction),
        }
    }

    /// The parts of `{a, b}`, of a vector register, or of a `.b128` one, which has two. A scalar is its own one part.
    pub fn read_parts(&mut self, operand: &Operand, ty: Type) -> Lowered<Vec<Value>> {
        let part = if ty == Type::B128 { Type::B64 } else { ty };
        match (&operand.kind, self.consecutive(operand)) {
            (_, Some(values)) => {
                values.into_iter().map(|value| moves::resize(self, value, part.class(), false)).collect()
            }
            (OperandKind::Vector(parts), _) => parts.iter().map(|each| self.read(each, part)).collect(),
            _ => Ok(vec![self.read(operand, ty)?]),
        }
    }

    pub fn write_parts(&mut self, operand: &Operand, values: &[Value], ty: Type) -> Lowered {
        match (&operand.kind, self.consecutive(operand), values) {
            (_, Some(targets), _) if targets.len() == values.len() => {
                let mut pairs = targets.into_iter().zip(values);
                pairs.try_for_each(|(target, &value)| moves::copy_resized(self, target, value, ty.is_signed()))
            }
            (OperandKind::Vector(parts), ..) if parts.len() == values.len() => {
                parts.iter().zip(values).try_for_each(|(part, &value)| self.write(part, value, ty))
            }
            (_, _, &[value]) => self.write(operand, value, ty),
            _ => Err(Limit::Instruction),
        }
    }

    fn consecutive(&self, operand: &Operand) -> Option<Vec<Value>> {
        let OperandKind::Name { name, .. } = operand.kind else { return None };
        let (first, length) = match self.names.find(&self.source[name])? {
            Binding::Quad(first) => (first, 2),
            Binding::Vector(first, length) => (first, length),
            _ => return None,
        };
        Some((first.0..first.0 + length).map(Value).collect())
    }
}
