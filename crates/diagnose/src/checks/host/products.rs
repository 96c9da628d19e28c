//! What the probe found in the matrices of one of cuBLAS's products.

use crate::process_state::{Buffer, Origin};
use crate::{Diagnoser, Incident, Saved};
use culprit_check_abi::Float;
use culprit_cuda_abi::types::Address;
use culprit_journal::host_checks::{HostEvent, LaunchMark};
use culprit_report::{Access, Finding, Kind, words};
use culprit_stream_order::{Product, Usage};
use std::collections::VecDeque;

/// Far more than the driver lets a program queue.
const KEPT: usize = 1 << 14;

/// The latest, which the probe may yet speak of.
#[derive(Default)]
pub struct Products(VecDeque<(Origin, Product)>);

impl Products {
    pub fn add(&mut self, origin: &Origin, product: &Product) {
        self.0.drain(..self.0.len().saturating_sub(KEPT));
        self.0.push_back((origin.clone(), product.clone()));
    }

    /// Absent if the mark is of a launch.
    pub fn marked(&self, diagnoser: Diagnoser, mark: LaunchMark) -> Option<&(Origin, Product)> {
        let last = self.0.iter().rfind(|(origin, _)| origin.thread == mark.thread && origin.position < mark.before)?;
        diagnoser.marked(mark).is_none_or(|launch| launch.origin.position < last.0.position).then_some(last)
    }

    /// What the probe has found after a product or an unchecked kernel.
    pub fn non_finite(&self, diagnoser: Diagnoser, event: &HostEvent, saved: &[Saved]) -> Option<Finding> {
        let HostEvent::NonFinite { address, float, bits, launch } = *event else { return None };
        let Some((origin, product)) = self.marked(diagnoser, launch) else {
            return diagnoser.non_finite(diagnoser.marked(launch)?, address, float, bits);
        };
        let mut finding = diagnoser.non_finite_product(origin, product, address, float, bits)?;
        let read = product.matrices.iter().filter(|(.., usage)| *usage == Usage::Read);
        let inputs = read.filter_map(|(_, extent, _)| {
            Some((extent.start, diagnoser.state.buffers.find(extent.start, origin.position)?))
        });
        diagnoser.name_inputs(&mut finding, origin, &Vec::from_iter(inputs), saved);
        Some(finding)
    }
}

impl Incident {
    /// Its first kernel stands for its time. That kernel's arguments may hide the matrices.
    pub(super) fn about_product(diagnoser: Diagnoser, origin: &Origin, product: &Product) -> Self {
        let mut later = diagnoser.state.work.between(origin.position..u64::MAX);
        let first = later.find(|work| work.origin.thread == origin.thread).map(|work| work.origin.position);
        let operands = product.matrices.iter().map(|(_, extent, _)| extent.start).collect();
        Self { operands, ..Self::about(Vec::from_iter(first)) }
    }
}

impl<'a> Diagnoser<'a> {
    /// The buffer that holds an address, and the name that the call has for it.
    fn matrix_at<'p>(
        &self,
        origin: &Origin,
        product: &'p Product,
        address: Address,
        usage: Usage,
    ) -> Option<(&'a Buffer, &'p str)> {
        let spans = |(_, extent, own): &&(String, culprit_stream_order::Extent, Usage)| {
            *own == usage && (extent.start..extent.end()).contains(&address)
        };
        let mut all = product.matrices.iter().filter(spans);
        let (name, ..) = all.clone().find(|(_, extent, _)| extent.contains(address)).or_else(|| all.next())?;
        Some((self.state.buffers.find(address, origin.position)?, name))
    }

    fn at_product(&self, mut finding: Finding, origin: &Origin, buffer: &Buffer, access: Access) -> Finding {
        (finding.details.access, finding.details.buffer) = (Some(access), Some(self.describe_buffer(buffer)));
        self.place_at(&mut finding, origin);
        finding
    }

    pub(super) fn unwritten_matrix(&self, origin: &Origin, product: &Product, address: Address) -> Option<Finding> {
        let (buffer, matrix) = self.matrix_at(origin, product, address, Usage::Read)?;
        let (name, offset) = (self.name(buffer), buffer.offset_of(address));
        let message = match self.operator_name(origin) {
            Some(operator) => format!("`{operator}` read from `{name}` before anything wrote there"),
            None => format!("`{}` read from `{name}`, its `{matrix}`, before anything wrote there", product.call),
        };
        let help = match matrix {
            "C" | "y" => "a product adds to this unless `beta` is zero: make `beta` zero, or fill it before this line",
            _ => "new memory holds leftovers: fill all of it before this line, and check the call's sizes",
        };
        let label = format!(
            "byte {} of {} is the first",
            words::grouped(address - buffer.start()),
            words::grouped(buffer.allocation.bytes)
        );
        let access = Access { offset: Some(offset), operation: "read".into(), ..Access::default() };
        Some(self.at_product(
            Finding::new(Kind::UninitializedRead, message).label(label).help(help),
            origin,
            buffer,
            access,
        ))
    }

    pub(super) fn non_finite_product(
        &self,
        origin: &Origin,
        product: &Product,
        address: Address,
        float: Float,
        bits: u64,
    ) -> Option<Finding> {
        let (buffer, _) = self.matrix_at(origin, product, address, Usage::Write)?;
        let (value, class) = super::probe::names_of(float, bits);
        let call = self.operator_name(origin).unwrap_or_else(|| product.call.clone());
        let message = format!("`{call}` made {class} in `{}`, from matrices that held none", self.name(buffer));
        let help = match (value, float) {
            ("NaN", _) => {
                "a product makes a NaN from an Inf in its matrices, or from sums that overflow: see how large they are"
            }
            (_, Float::F16) => {
                "a half holds at most 65,504: scale the matrices down, or keep the result in bfloat16 or float"
            }
            _ => "the sum is too large for its type: see how the matrices came to be so large",
        };
        let element = match buffer.element_at(address) {
            Some((view, element)) if view.shape.len() > 1 => words::index(element, &view.shape),
            _ => ((address - buffer.start()) / float.bytes()).to_string(),
        };
        let label = format!("element {element} is the first {value}");
        let (offset, bytes) = (Some(buffer.offset_of(address)), Some(float.bytes()));
        let access = Access { offset, bytes, operation: "write".into(), ..Access::default() };
        Some(self.at_product(Finding::new(Kind::NonFinite, message).label(label).help(help), origin, buffer, access))
    }
}
