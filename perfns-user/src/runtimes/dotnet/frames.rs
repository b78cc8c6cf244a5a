//! Works out unwind rules from the records that .NET keeps for its code on x86-64, in Windows's format.

use perfns_common::unwind::store::Cell;
use perfns_common::unwind::{Rule, Saved, register, rule_kind};

use crate::runtimes::interface::Pages;
use crate::sys::arch;

// What an instruction of a prologue does.
const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME_POINTER: u8 = 3;
const SAVE: u8 = 4;
const SAVE_FAR: u8 = 5;
const SET_FRAME_POINTER_FAR: u8 = 11;
const RBP: u8 = 5;

/// That of code which has put nothing on the stack.
pub fn of_stub() -> Vec<(u32, Cell)> {
    Vec::from_iter((!arch::IS_ARM).then(|| (0, bytemuck::cast(Frame::default().rule()))))
}

/// The rules of the `RUNTIME_FUNCTION` at `function`, each with where it begins after `start`. Its
/// addresses are relative to `base`. An epilogue has none of its own.
pub fn of_function(
    memory: &mut Pages<'_>,
    function: u64,
    base: u64,
    start: u64,
) -> Option<Vec<(u32, Cell)>> {
    let [begin, _, record]: [u32; 3] = memory.value(function).filter(|_| !arch::IS_ARM)?;
    let (begin, record) =
        (base.wrapping_add(begin.into()).checked_sub(start)?, base.wrapping_add(record.into()));
    let [_, _, count, frame_register]: [u8; 4] = memory.value(record)?;
    let bytes = memory.bytes(record + 4, 2 * usize::from(count))?;
    let slots = bytes.as_chunks().0;
    // Each slot begins with where its instruction ends. Some only have an operand, which does no harm here.
    let mut places = Vec::from_iter(slots.iter().map(|&[end, _]| end).chain([0]));
    places.sort_unstable();
    places.dedup();
    let rule_at = |place: u8| {
        let frame = Frame::after(place, slots, frame_register >> 4)?;
        Some(((begin as u32).checked_add(place.into())?, bytemuck::cast(frame.rule())))
    };
    places.into_iter().map(rule_at).collect()
}

/// All offsets are from the stack pointer, or from the frame pointer if the function has said that it needs one.
#[derive(Default)]
struct Frame {
    has_frame_pointer: bool,
    return_address: i64,
    saved_frame_pointer: Option<i64>,
}

impl Frame {
    /// `slots` has the last instruction first.
    fn after(place: u8, mut slots: &[[u8; 2]], frame_offset: u8) -> Option<Self> {
        let (mut frame, mut bottom) = (Self::default(), 0);
        while let Some(&[end, code]) = slots.split_off_first() {
            let (kind, detail) = (code & 0xf, code >> 4);
            let len = match (kind, detail) {
                (PUSH | ALLOCATE_SMALL | SET_FRAME_POINTER, _) => 0,
                (ALLOCATE_LARGE, 0) | (SAVE, _) => 1,
                (ALLOCATE_LARGE | SAVE_FAR | SET_FRAME_POINTER_FAR, _) => 2,
                _ => return None,
            };
            let operand = slots
                .split_off(..len)?
                .as_flattened()
                .iter()
                .rev()
                .fold(0, |all, &byte| all << 8 | i64::from(byte));
            let bytes = if len == 1 { 8 * operand } else { operand };
            match kind {
                _ if end > place => {}
                PUSH => {
                    frame.saved_frame_pointer = (detail == RBP)
                        .then_some(frame.return_address)
                        .or(frame.saved_frame_pointer);
                    frame.return_address += 8;
                }
                ALLOCATE_SMALL => frame.return_address += 8 * (i64::from(detail) + 1),
                ALLOCATE_LARGE => frame.return_address += bytes,
                SAVE | SAVE_FAR if detail == RBP => {
                    frame.saved_frame_pointer = Some(bottom + bytes)
                }
                SAVE | SAVE_FAR => {}
                _ => {
                    bottom = -16 * if len == 0 { frame_offset.into() } else { operand };
                    (frame.has_frame_pointer, frame.return_address) = (true, bottom);
                }
            }
        }
        Some(frame)
    }

    fn rule(&self) -> Rule {
        let size = self.return_address + 8;
        Rule {
            base: if self.has_frame_pointer { register::FP } else { register::SP },
            offset: size as i32,
            return_address: Saved::at_frame(-8),
            fp: self
                .saved_frame_pointer
                .map_or(Saved::in_register(register::FP), |at| Saved::at_frame(at - size)),
            ..Rule::bare(rule_kind::DIRECT)
        }
    }
}
