//! Turns the table of stack pointer offsets that every Go program has into rules.

use std::ops::Range;

use perfns_common::unwind::{Rule, rule_kind};

use crate::model::{CodeFile, CodeSegment, DescribedFunction, FrameTable, go_values};
use crate::sys::arch;

/// The functions that the table does not hold for, because they move to another stack.
#[derive(Clone, Copy, PartialEq)]
enum Special {
    /// Nothing is below it on its stack.
    First,
    /// It comes back to the stack that it left.
    Switch,
    CCall,
    /// The frame pointer may be another goroutine's or thread's by now.
    Leaves,
}

/// Passes on the rules of the functions that reach into `wanted`.
pub fn rows(
    file: &dyn CodeFile,
    table: &FrameTable,
    wanted: &Range<u64>,
    add: &mut dyn FnMut(Range<u64>, Rule),
) {
    for function in table.functions_in(wanted) {
        let special = special(file, function);
        let offsets = table.bytes(file.bytes()).get(function.at as usize..).unwrap_or_default();
        let rows = || go_values(offsets, function.range(), arch::SHORTEST_INSTRUCTION);
        let has_frame = special.is_some() && rows().any(|(_, size)| size > 0);
        let mut size_before = 0;
        for (range, size) in rows().take_while(|(range, _)| range.start < wanted.end) {
            let rule = match special {
                None => arch::go_rule(size, true),
                Some(Special::First) => Rule::FIRST,
                Some(Special::Leaves) => Rule::STOP,
                // There, these functions overwrite the frame pointer too.
                Some(_) if arch::IS_ARM => Rule::STOP,
                Some(Special::CCall) if !has_frame => arch::OLD_CGO_RULE,
                Some(_) if size > 0 => Rule::by_frame_pointer(rule_kind::SWITCH),
                Some(_) => Rule::by_frame_pointer(rule_kind::BARE_SWITCH),
            };
            add(range.clone(), rule);
            // Before Go 1.21, the frame pointer is saved only after the whole frame has been made.
            if special.is_none() && std::mem::replace(&mut size_before, size) == 0 && size > 8 {
                add(range.start..range.start.saturating_add(1), arch::go_rule(size, false));
            }
        }
    }
}

fn special(file: &dyn CodeFile, function: &DescribedFunction) -> Option<Special> {
    let offset = CodeSegment::offset_of(&file.description().segments, function.start)?;
    let name = file.find(offset)?.name?;
    Some(match name.as_bytes().strip_suffix(b".abi0").unwrap_or(name.as_bytes()) {
        b"runtime.goexit" | b"runtime.mstart" | b"runtime.rt0_go" | b"runtime.mcall" => {
            Special::First
        }
        b"runtime.asmcgocall" => Special::CCall,
        b"runtime.systemstack"
        | b"runtime.cgocallback"
        | b"runtime.asmcgocall_no_g"
        | b"runtime.nanotime1"
        | b"runtime.walltime"
        | b"runtime.walltime1"
        | b"time.now"
        | b"runtime.vgetrandom1"
        | b"runtime.sigfwd"
        | b"runtime.callCgoSigaction"
        | b"runtime.callCgoMmap"
        | b"runtime.callCgoMunmap" => Special::Switch,
        b"runtime.morestack" | b"runtime.gogo" | b"gogo" | b"runtime.clone" => Special::Leaves,
        _ => return None,
    })
}
