//! How far a file's unwind tables can be trusted at an address.

use std::sync::Arc;

use framehop::ExplicitModuleSectionInfo;
use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EndianSlice, LittleEndian, UnwindContext,
    UnwindSection,
};

use crate::model::FrameTable;
use crate::sys::arch;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// What the tables say about unwinding from one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Described,
    /// The trampoline that a signal handler returns to.
    SignalFrame,
    /// The frame is found from a register that the unwinder does not have.
    Unsupported,
    Missing,
}

pub fn coverage(table: &FrameTable, address: u64) -> Coverage {
    let Some(function) = table.function_at(address) else { return Coverage::Missing };
    let at = function.at as usize;
    match table.address {
        Some(base) => cover(
            &EhFrame::new(&table.data, LittleEndian),
            &BaseAddresses::default().set_eh_frame(base),
            at,
            address,
        ),
        None => cover(
            &DebugFrame::new(&table.data, LittleEndian),
            &BaseAddresses::default(),
            at,
            address,
        ),
    }
    .unwrap_or(Coverage::Unsupported)
}

/// The tables as the unwinder takes them.
pub fn sections(table: &FrameTable) -> ExplicitModuleSectionInfo<Arc<[u8]>> {
    let data = Some(table.data.clone());
    match table.address {
        Some(start) => {
            let eh_frame_svma = Some(start..start.saturating_add(table.data.len() as u64));
            ExplicitModuleSectionInfo { eh_frame: data, eh_frame_svma, ..Default::default() }
        }
        None => ExplicitModuleSectionInfo { debug_frame: data, ..Default::default() },
    }
}

fn cover<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    at: usize,
    address: u64,
) -> Option<Coverage> {
    let fde = section.fde_from_offset(bases, at.into(), S::cie_from_offset).ok()?;
    if fde.is_signal_trampoline() {
        return Some(Coverage::SignalFrame);
    }
    let mut context = UnwindContext::new();
    let is_supported =
        match fde.unwind_info_for_address(section, bases, &mut context, address).ok()?.cfa() {
            CfaRule::RegisterAndOffset { register, .. } => arch::FRAME_BASES.contains(register),
            // The unwinder can compute the expressions of PLT stubs, but none that reads memory.
            CfaRule::Expression(expression) => {
                let mut operations = expression.get(section).ok()?.operations(fde.cie().encoding());
                std::iter::from_fn(|| operations.next().ok().flatten()).all(|operation| {
                    match operation {
                        gimli::Operation::Deref { .. } => false,
                        gimli::Operation::RegisterOffset { register, .. } => {
                            arch::FRAME_BASES.contains(&register)
                                || register == fde.cie().return_address_register()
                        }
                        _ => true,
                    }
                })
            }
        };
    is_supported.then_some(Coverage::Described)
}
