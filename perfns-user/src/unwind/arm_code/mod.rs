//! Works out the rule for aarch64 code that has no table, such as musl's, the vDSO's and a PLT's, by
//! following what its instructions do to the stack.
//!
//! A call that never returns is followed by unrelated code. That code saves and restores a link
//! register that the call has overwritten, so it gives no rule.

mod machine;

use std::ops::Range;

use perfns_common::unwind::{Rule, Saved, register, rule_kind};
use rustc_hash::FxHashSet;

use self::machine::{FP, LINK, Machine, SP, SYSCALL, Value, field, signed_field};
use crate::model::{CodeFile, FileOffset, Symbol};

/// The instructions that each way of finding a rule may look at.
const MAX_STEPS: usize = 8192;
/// How far back the start of a function without a symbol is looked for.
const SEARCHED_BYTES: u64 = 2048;
/// `stp x16, x30, [sp, #-16]!`, with which the head of a PLT begins.
const PLT_HEAD: u32 = 0xa9bf_7bf0;
const PLT_HEAD_BYTES: u64 = 20;
/// `br x17`, with which each of its stubs ends.
const PLT_JUMP: u32 = 0xd61f_0220;
/// How far the call of a new thread's function is from the system call that made the thread.
const CLONE_BYTES: u64 = 32;
/// `ret`, `retaa` and `retab`.
const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];

/// Addresses are offsets in the file.
pub struct Analysis<'a> {
    code: &'a [u8],
    /// The instruction that runs next.
    next: u64,
    has_called: bool,
}

enum Flow {
    Next,
    Call,
    Jump(i64),
    Either(i64),
    End,
}

impl<'a> Analysis<'a> {
    pub fn new(code: &'a [u8], offset: u64, has_called: bool) -> Self {
        Self { code, next: offset.saturating_add(has_called.into()) & !3, has_called }
    }

    /// From how the function will return.
    pub fn by_return(&self) -> Option<Rule> {
        if self.before(PLT_HEAD_BYTES - 4).any(|address| self.word(address) == Some(PLT_HEAD)) {
            return None;
        }
        let mut machine = Machine::new();
        if self.has_called {
            machine.call();
        }
        self.explore(self.next, machine, 0..u64::MAX, |_, word, machine| {
            (RETURNS.contains(&word) || word == PLT_JUMP).then(|| returning(machine))?
        })
    }

    /// From how the function got here, for one that never returns or ends in a computed jump.
    pub fn by_entry(&self, function: Option<Range<u64>>) -> Option<Rule> {
        let syscall = self.before(CLONE_BYTES).find(|&address| self.word(address) == Some(SYSCALL));
        let after_clone = syscall.and_then(|start| self.entered_at(start..self.next));
        after_clone.filter(|rule| *rule == Rule::FIRST).or_else(|| {
            self.entered_at(function.or_else(|| Some(self.likely_start()?..self.next))?)
        })
    }

    fn entered_at(&self, function: Range<u64>) -> Option<Rule> {
        let place = self.next.checked_sub(4 * u64::from(self.has_called))?;
        self.explore(function.start, Machine::new(), function, |address, _, machine| {
            (address == place).then(|| entered(machine, self.has_called))?
        })
    }

    /// The nearest instruction that makes a frame, in a function that has called and so has one.
    fn likely_start(&self) -> Option<u64> {
        let lowers_sp = |address: &u64| {
            let mut machine = Machine::new();
            self.word(*address).inspect(|&word| machine.run(word));
            matches!(machine.get(SP), Value::Register(SP, ..0))
        };
        let nearest = self.before(SEARCHED_BYTES).find(lowers_sp).filter(|_| self.has_called)?;
        // A large frame is made in two steps.
        let earlier =
            (1..4).filter_map(|count| nearest.checked_sub(4 * count)).any(|at| lowers_sp(&at));
        (!earlier).then_some(nearest)
    }

    /// The addresses of earlier instructions, the nearest first.
    fn before(&self, bytes: u64) -> impl Iterator<Item = u64> {
        (1..=bytes / 4).filter_map(|count| self.next.checked_sub(4 * count))
    }

    /// Shows `judge` each instruction that can be reached within `bounds`, until it gives a rule.
    fn explore(
        &self,
        start: u64,
        machine: Machine,
        bounds: Range<u64>,
        judge: impl Fn(u64, u32, &Machine) -> Option<Rule>,
    ) -> Option<Rule> {
        let (mut paths, mut seen) = (vec![(start, machine)], FxHashSet::default());
        while let Some((mut address, mut machine)) = paths.pop() {
            while let Some(word) = self.word(address).filter(|_| bounds.contains(&address))
                && seen.len() < MAX_STEPS
                && seen.insert(address)
            {
                if let Some(rule) = judge(address, word, &machine) {
                    return Some(rule);
                }
                let mut step = 4;
                match flow(word) {
                    Flow::Next => machine.run(word),
                    Flow::Call => machine.call(),
                    Flow::Jump(distance) => step = distance,
                    Flow::Either(distance) => {
                        paths.push((address.wrapping_add_signed(distance), machine.clone()))
                    }
                    Flow::End => break,
                }
                address = address.wrapping_add_signed(step);
            }
        }
        None
    }

    fn word(&self, address: u64) -> Option<u32> {
        self.code.get(address as usize..)?.first_chunk().copied().map(u32::from_le_bytes)
    }
}

/// By its symbol. The rare part of a function is entered by a jump, with its frame made.
pub fn function_at(file: &dyn CodeFile, offset: FileOffset) -> Option<Range<u64>> {
    let Symbol { entry, end, name, .. } = file.find(offset)?;
    (!name?.inert().contains(".cold")).then_some(entry.0..end.0)
}

fn flow(word: u32) -> Flow {
    let [far, near, nearest] =
        [(0, 26), (5, 19), (5, 14)].map(|(at, len)| 4 * signed_field(word, at, len));
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(far),
        0x94..=0x97 => Flow::Call,
        0x34 | 0x35 | 0xb4 | 0xb5 | 0x54 => Flow::Either(near),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Either(nearest),
        0xd6 | 0xd7 if field(word, 21, 3) == 1 => Flow::Call,
        _ if word == SYSCALL => Flow::Next,
        // Traps, returns and computed jumps.
        0x00 | 0xd4 | 0xd6 | 0xd7 => Flow::End,
        _ => Flow::Next,
    }
}

/// The rule for the start of a path that is now about to return.
fn returning(machine: &Machine) -> Option<Rule> {
    let Value::Register(base, offset) = machine.get(SP) else { return None };
    let saved = |value| match value {
        Value::Register(FP, 0) => Saved::in_register(register::FP),
        Value::Register(LINK, 0) => Saved::in_register(register::EXTRA),
        Value::Slot(SP, offset @ 0..) => Saved::at_sp(offset),
        Value::Slot(FP, offset) => Saved::at_fp(offset),
        _ => Saved::LOST,
    };
    direct(base, offset, saved(machine.get(LINK)), saved(machine.get(FP)))
}

/// The rule for here, on a path that began with the function.
fn entered(machine: &Machine, is_call: bool) -> Option<Rule> {
    let saved = |own, number| match machine.address_of(Value::Register(own, 0)) {
        _ if machine.get(own) == Value::Register(own, 0) && !(is_call && own == LINK) => {
            Saved::in_register(number)
        }
        Some(Value::Register(SP, offset)) => Saved::at_frame(offset),
        _ => Saved::LOST,
    };
    let (return_address, fp) = (saved(LINK, register::EXTRA), saved(FP, register::FP));
    match (machine.get(FP), machine.get(SP)) {
        // The child of a clone has a new stack, from which it takes its function.
        (_, Value::Register(SP, 1..)) if machine.has_made_syscall => Some(Rule::FIRST),
        (Value::Register(SP, offset), _) => direct(FP, -offset, return_address, fp),
        (_, Value::Register(SP, offset)) => direct(SP, -offset, return_address, fp),
        _ => None,
    }
}

fn direct(base: u32, offset: i64, return_address: Saved, fp: Saved) -> Option<Rule> {
    let base = match base {
        SP => register::SP,
        FP => register::FP,
        _ => return None,
    };
    let rule = Rule {
        base,
        offset: offset.try_into().ok()?,
        return_address,
        fp,
        ..Rule::bare(rule_kind::DIRECT)
    };
    (offset >= 0 && return_address != Saved::LOST).then_some(rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVE: u32 = 0xa9be_7bfd; // stp x29, x30, [sp, #-32]!
    const SET_FP: u32 = 0x9100_03fd; // mov x29, sp
    const CALL: u32 = 0x9400_0100;
    const RESTORE: u32 = 0xa8c2_7bfd; // ldp x29, x30, [sp], #32

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn each_instruction_of_a_function_has_its_own_rule() {
        let code = bytes(&[SAVE, SET_FP, CALL, RESTORE, RETURNS[0]]);
        let rule = |index: u64| Analysis::new(&code, 4 * index, false).by_return();
        let in_registers = [register::EXTRA, register::FP].map(Saved::in_register);
        for index in [0, 4] {
            assert_eq!(rule(index), direct(SP, 0, in_registers[0], in_registers[1]));
        }
        for index in 1..4 {
            assert_eq!(rule(index), direct(SP, 32, Saved::at_sp(8), Saved::at_sp(0)));
        }
    }

    #[test]
    fn the_function_after_a_call_that_never_returns_lends_it_no_rule() {
        let code = bytes(&[SAVE, SET_FP, CALL, SAVE, CALL, RESTORE, RETURNS[0]]);
        let in_call = Analysis::new(&code, 11, true);
        assert_eq!(in_call.by_return(), None);
        let wanted = direct(FP, 32, Saved::at_frame(-24), Saved::at_frame(-32));
        assert_eq!([in_call.by_entry(Some(0..12)), in_call.by_entry(None)], [wanted; 2]);
    }
}
