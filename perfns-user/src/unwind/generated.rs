//! Chooses the rule for code that was generated at run time, which has no unwind table.
//!
//! A frame pointer leads to the right caller only if the function has set up a frame of its own. So
//! its instructions decide where the sample has brought them, and otherwise the stack's words do.

use perfns_common::unwind::{Cursor, Rule, Saved, StackMemory, reads_code, register, rule_kind};

use super::arm_code;
use crate::model::{Address, AddressSpace, Backing, FramePointers, SampledCode};
use crate::sys::arch;

/// A larger frame is not searched for return addresses.
const MAX_SEARCHED_FRAME: u64 = 32 << 10;
/// Where callers have frame pointers, only one of a few instructions can lack it. Its frame is no larger.
const SMALL_FRAME: u64 = 48;
const WITH_GAP: Rule = Rule::by_frame_pointer(rule_kind::MAYBE_FRAMELESS);

/// The rule that the sample program gets for all of a runtime's generated code.
pub fn general_rule(runtime: FramePointers) -> Rule {
    let reads_code = match runtime {
        // The link register already shows whether the innermost function has a frame.
        FramePointers::Everywhere if arch::IS_ARM => reads_code::NEVER,
        FramePointers::Everywhere => reads_code::IN_LEAF,
        // A frame of .NET's on-stack replacement has a frame pointer that misses its caller.
        FramePointers::AtCalls | FramePointers::IntoCaller | FramePointers::Unknown => {
            reads_code::ALWAYS
        }
    };
    Rule { reads_code, ..arch::GENERATED_RULE }
}

/// The rule for the cursor's place, which holds for as long as these instructions are there. `listed`
/// is the runtime's own, if it has one.
pub fn rule_from_instructions(
    code: &SampledCode,
    cursor: &Cursor,
    runtime: FramePointers,
    listed: Option<Rule>,
) -> Rule {
    let by_return = |offset| {
        let has_called = cursor.has_called != 0;
        #[cfg(target_arch = "x86_64")]
        if !arch::IS_ARM {
            return super::machine_code::Analysis::of_bytes(&code.bytes, offset, has_called)
                .by_return();
        }
        arm_code::Analysis::new(&code.bytes, offset, has_called).by_return()
    };
    let fallback = if is_trusted(runtime, cursor) { arch::GENERATED_RULE } else { WITH_GAP };
    let offset = cursor.place.checked_sub(code.start);
    let around = offset.and_then(|it| code.bytes.get((it as usize).checked_sub(1)?..));
    // An epilogue that ends in a tail call: `pop rbp`, and a jump that may have a prefix.
    let has_left = matches!(around, Some([0x5d, 0xe9 | 0xff, ..] | [0x5d, 0x40..=0x4f, 0xff, ..]));
    match listed {
        Some(rule) if cursor.has_called != 0 || runtime == FramePointers::IntoCaller => rule,
        _ => offset.and_then(by_return).or(listed.filter(|_| !has_left)).unwrap_or(fallback),
    }
}

/// The rule for this one stack. A function without a frame has its return address below the frame
/// pointer, so no caller is missing if no word there is an address in code.
pub fn rule_from_stack(
    cursor: &Cursor,
    memory: &mut impl StackMemory,
    space: &AddressSpace,
    runtime: FramePointers,
) -> Rule {
    let is_code = |slot| space.find(Address(cursor.strip_signature(memory.word(slot)))).is_some();
    let searched = match runtime {
        FramePointers::Everywhere => 0,
        FramePointers::AtCalls if cursor.has_called != 0 && arch::IS_ARM => 0,
        FramePointers::AtCalls if cursor.has_called != 0 => {
            cursor.fp().wrapping_sub(cursor.sp()).min(SMALL_FRAME)
        }
        _ => cursor.fp().wrapping_sub(cursor.sp()),
    };
    let has_frame = searched <= MAX_SEARCHED_FRAME
        && !(cursor.sp()..).step_by(8).take(searched.div_ceil(8) as usize).any(is_code);
    if has_frame { arch::GENERATED_RULE } else { WITH_GAP }
}

/// For [`FramePointers::IntoCaller`]. The return address is the first that comes below those arguments.
pub fn rule_from_arguments(
    cursor: &Cursor,
    memory: &mut impl StackMemory,
    space: &AddressSpace,
) -> Option<Rule> {
    /// The frame pointer is the fifth register that it saves.
    const SAVED_FRAME_POINTER: i64 = -48;
    const MAX_DISTANCE: usize = 128;
    let fp = Some(cursor.fp())
        .filter(|fp| !arch::IS_ARM && fp.wrapping_sub(cursor.sp()) <= MAX_SEARCHED_FRAME)?;
    let mut slots = (cursor.sp()..fp).rev().take(MAX_DISTANCE).filter(|slot| slot % 16 == 8);
    let slot = slots.find(|&slot| {
        space.find(Address(memory.word(slot))).is_some_and(|it| it.backing() == Backing::File)
    })?;
    Some(Rule {
        base: register::FP,
        offset: (slot + 8).wrapping_sub(fp) as i32,
        return_address: Saved::at_frame(-8),
        fp: Saved::at_frame(SAVED_FRAME_POINTER),
        ..Rule::bare(rule_kind::DIRECT)
    })
}

fn is_trusted(runtime: FramePointers, cursor: &Cursor) -> bool {
    match runtime {
        FramePointers::Everywhere => true,
        FramePointers::AtCalls => cursor.has_called != 0,
        FramePointers::IntoCaller | FramePointers::Unknown => false,
    }
}
