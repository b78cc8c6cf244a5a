//! Chooses the instruction of a function that its uprobe replaces.
//!
//! The kernel emulates pushes, branches and calls. It single-steps all else, which takes ten times as long.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register,
};

use crate::sys::arch;

const ARGUMENTS: [Register; 3] = [Register::RDI, Register::RSI, Register::RDX];

/// How far into `code` the first emulated instruction is, if every call gets there with the stack pointer
/// and the arguments up to the last one unchanged. Otherwise 0.
pub fn cheapest_place(code: &[u8], last_argument: u8) -> u16 {
    let kept = || ARGUMENTS.into_iter().take(1 + usize::from(last_argument)).chain([Register::RSP]);
    let mut factory = InstructionInfoFactory::new();
    for instruction in Decoder::new(64, code, DecoderOptions::NONE).iter().filter(|_| !arch::IS_ARM)
    {
        if instruction.code() == Code::Push_r64
            || instruction.is_jcc_short_or_near()
            || instruction.is_jmp_short_or_near()
            || instruction.is_call_near()
        {
            return instruction.ip() as u16;
        }
        let spoils = factory.info(&instruction).used_registers().iter().any(|used| {
            !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                && kept().any(|register| register == used.register().full_register())
        });
        if spoils || instruction.flow_control() != FlowControl::Next {
            break;
        }
    }
    0
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_probe_moves_only_past_what_leaves_the_stack_and_the_arguments_alone() {
        // endbr64; test rdi, rdi; je
        assert_eq!(cheapest_place(b"\xf3\x0f\x1e\xfa\x48\x85\xff\x74\x10", 0), 7);
        // xor esi, esi; push rbx
        assert_eq!([0, 1].map(|last| cheapest_place(b"\x31\xf6\x53", last)), [2, 0]);
        // sub rsp, 8; push rbx
        assert_eq!(cheapest_place(b"\x48\x83\xec\x08\x53", 0), 0);
        // ret; push rbx
        assert_eq!(cheapest_place(b"\xc3\x53", 0), 0);
    }
}
