//! Matrices and tensor maps whose descriptions are wrong.

use crate::Diagnoser;
use crate::process_state::Origin;
use culprit_cuda_abi::types::Address;
use culprit_journal::host_checks::Description;
use culprit_report::{Access, Finding, Kind, words};
use std::ops::Range;

impl Diagnoser<'_> {
    /// `holder` is the buffer, or the allocator's block, in which `range` starts.
    pub(super) fn overreach(
        &self,
        origin: &Origin,
        description: Description,
        [range, holder]: [Range<Address>; 2],
        is_freed: bool,
    ) -> Finding {
        let (Description { call, what, shape }, address, bytes) = (description, range.start, range.end - range.start);
        let (target, offset) = (self.target(address, origin.position), address.wrapping_sub(holder.start));
        let name = target.buffer().map_or("its buffer".into(), |buffer| format!("`{}`", self.name(buffer)));
        let mut finding = match is_freed {
            true => Finding::new(Kind::UseAfterFree, format!("{what} of `{call}` is in {name}, which has been freed"))
                .help("keep the buffer until the work that uses it has finished"),
            false => Finding::new(Kind::OutOfBounds, format!("{what} of `{call}` reaches past the end of {name}"))
                .label(format!(
                    "{} from byte {} of {}",
                    words::counted(bytes, "byte"),
                    words::grouped(offset),
                    words::grouped(holder.end - holder.start)
                ))
                .help("check the sizes and the strides in this call against those of the buffer"),
        };
        finding = finding.note(format!("{what} is {shape}"));
        finding.details.buffer = target.buffer().map(|buffer| self.describe_buffer(buffer));
        finding.details.access = Some(Access { offset: Some(offset as i64), bytes: Some(bytes), ..Access::default() });
        self.place_at(&mut finding, origin);
        finding
    }

    /// `fault` says what is wrong with a parameter.
    pub(super) fn refused_product(&self, origin: &Origin, call: &str, fault: Option<String>) -> Finding {
        let help = match &fault {
            Some(_) => {
                "cuBLAS keeps a matrix by columns, so its leading dimension is at least its number of rows, before any transposition"
            }
            None => "run it with CUBLAS_LOGINFO_DBG=1 and CUBLAS_LOGDEST_DBG=stderr to see the arguments",
        };
        let why = fault.unwrap_or("it has an invalid value".into());
        let mut finding = Finding::new(Kind::ApiError, format!("cuBLAS refused `{call}`: {why}"))
            .label("nothing was computed")
            .help(help);
        self.place_at(&mut finding, origin);
        finding
    }
}
