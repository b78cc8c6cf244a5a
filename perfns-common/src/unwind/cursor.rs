//! A position in a thread's stack, and the step to the next one. It does no I/O.
//!
//! A value that is lost, or cannot be read, is 0. No code or stack is there, so a walk that needs
//! it ends.

use bytemuck::{Pod, Zeroable};

use super::{Rule, Saved, register, rule_kind};

/// The most entries in a chain. A frame takes one, or two with a mark. Some interpreters take
/// three for a call, and allow 1,000 calls.
pub const MAX_CHAIN: usize = 3200;

/// What a chain may have between two frames.
pub mod mark {
    /// A function may be missing here.
    pub const GAP: u64 = 1;
    /// The frame before it is the first of a runtime's span, which has the others.
    pub const SPAN: u64 = 2;
    /// With a word from the top of a generated function's frame. If that is an address in code, the
    /// function may have no frame pointer of its own.
    pub const DOUBT: u64 = 1 << 63;
}

/// No generated function's frame is larger, so a frame pointer that is further away is none.
const LARGEST_GENERATED_FRAME: u64 = 256 << 10;

pub trait StackMemory {
    fn word(&mut self, address: u64) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor is in the caller. Its `mark`, unless 0, goes before that in the chain.
    Caller,
    First,
    Stop,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Cursor {
    /// The instruction that was interrupted, or the last byte of a call.
    pub place: u64,
    pub mark: u64,
    /// Nonzero if `place` is in a call.
    pub has_called: u32,
    /// How many of the registers still hold.
    known: u32,
    /// Takes the signature off a return address.
    address_mask: u64,
    pub registers: [u64; register::COUNT],
}

/// A frame, by the registers that lead to its caller.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Position {
    /// The instruction that was interrupted, or a return address.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// A stretch of the stack whose frames are all a runtime's.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Span {
    /// The stack pointer of its innermost frame.
    pub sp: u64,
    /// How far below that a frame of generated code may seem to begin.
    pub slack: u32,
    /// How many of the sample's frames are in it or before it.
    pub end: u32,
    /// The native frame that called it. Its `pc` is 0 if the walker did not get there.
    pub caller: Position,
}

/// Where in `pt_regs` the registers are, in words.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RegisterLayout {
    pub ip: u8,
    pub sp: u8,
    pub fp: u8,
    pub extra: u8,
    /// Where Go keeps the current goroutine.
    pub goroutine: u8,
    pub words: u8,
    pub address_bits: u16,
}

impl Cursor {
    /// For the words of `pt_regs`.
    #[inline(always)]
    pub fn sampled_mut(&mut self) -> &mut [u64] {
        &mut self.registers[register::SAMPLED as usize..]
    }

    /// Goes to the innermost frame, once the words of `pt_regs` are in place.
    #[inline(always)]
    pub fn begin(&mut self, layout: RegisterLayout) {
        self.known = register::COUNT as u32;
        let [ip, sp, fp, extra] = [layout.ip, layout.sp, layout.fp, layout.extra]
            .map(|word| self.register(word.wrapping_add(register::SAMPLED)));
        (self.place, self.mark, self.has_called) = (ip, 0, 0);
        self.address_mask = !(u64::MAX << (layout.address_bits & 63));
        self.set_followed(sp, fp, extra);
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.registers[register::SP as usize]
    }

    #[inline(always)]
    pub fn fp(&self) -> u64 {
        self.registers[register::FP as usize]
    }

    #[inline(always)]
    pub fn position(&self) -> Position {
        Position {
            pc: self.place.wrapping_add(self.has_called.into()),
            sp: self.sp(),
            fp: self.fp(),
        }
    }

    /// The words of `pt_regs`, in the innermost frame.
    #[inline(always)]
    pub fn sampled(&self) -> Option<&[u64]> {
        (self.known > register::SAMPLED.into() && self.has_called == 0)
            .then(|| &self.registers[register::SAMPLED as usize..])
    }

    /// Goes to the span's caller, and returns whether it has: the span must begin at this frame.
    /// [`mark::SPAN`] then goes into the chain, and [`Self::as_caller`] unless that is 0.
    #[inline(always)]
    pub fn step_over(&mut self, span: &Span, is_in_generated_code: bool) -> bool {
        let slack = if is_in_generated_code { span.slack.into() } else { 0 };
        if span.sp.wrapping_sub(self.sp()) > slack {
            return false;
        }
        (self.place, self.has_called, self.mark) = (span.caller.pc.wrapping_sub(1), 1, mark::SPAN);
        self.known = register::SAMPLED.into();
        self.set_followed(span.caller.sp, span.caller.fp, 0);
        true
    }

    #[inline(always)]
    pub fn strip_signature(&self, return_address: u64) -> u64 {
        return_address & self.address_mask
    }

    /// Whether the instructions at this place must be read, because `rule` may not hold for them.
    #[inline(always)]
    pub fn needs_code(&self, rule: &Rule) -> bool {
        u32::from(rule.reads_code) > self.has_called
    }

    /// What stands for a caller in a chain. Readers name it by the byte before.
    #[inline(always)]
    pub fn as_caller(&self) -> u64 {
        self.place.wrapping_add(1)
    }

    #[inline(always)]
    pub fn step(&mut self, rule: &Rule, memory: &mut impl StackMemory) -> Step {
        if rule.kind < rule_kind::DIRECT {
            return if rule.kind == rule_kind::FIRST { Step::First } else { Step::Stop };
        }
        if rule.kind == rule_kind::ON_SYSTEM_STACK {
            return self.go_to_goroutine(rule, memory);
        }
        if rule.kind == rule_kind::CALLED_FROM {
            return self.go_to_interpreter(rule, memory);
        }
        let Some(frame) = self.frame(rule, memory) else { return Step::Stop };
        // The registers are replaced only once all three have been worked out.
        let next = self.restore(&rule.return_address, frame, memory) & self.address_mask;
        let fp = self.restore(&rule.fp, frame, memory);
        let extra = self.restore(&rule.extra, frame, memory);
        self.has_called = (rule.kind != rule_kind::SIGNAL).into();
        self.place = next.wrapping_sub(self.has_called.into());
        // This takes the verifier no branch.
        let kept = u32::from(rule.keeps_sampled & 1);
        self.known = self.known * kept + u32::from(register::SAMPLED) * (1 - kept);
        self.set_followed(frame, fp, extra);
        if next == 0 { Step::Stop } else { Step::Caller }
    }

    /// Looks only where a call from an aligned stack can have put its return address. The usual frame,
    /// of three registers, comes first.
    #[inline(never)]
    fn go_to_interpreter(&mut self, rule: &Rule, memory: &mut impl StackMemory) -> Step {
        for offset in [24, 8, 40, 56, 72, 88] {
            let slot = self.sp().wrapping_add(offset - (self.sp() & 8));
            let next = memory.word(slot);
            if rule.may_return_to(next) {
                let has_frame_pointer = self.fp() == slot.wrapping_sub(8);
                let fp = if has_frame_pointer { memory.word(self.fp()) } else { self.fp() };
                (self.place, self.has_called, self.mark) = (next - 1, 1, 0);
                self.known = register::SAMPLED.into();
                self.set_followed(slot.wrapping_add(8), fp, 0);
                return Step::Caller;
            }
        }
        Step::Stop
    }

    /// Goes from the thread's own stack to the goroutine that it works for.
    #[inline(never)]
    fn go_to_goroutine(&mut self, rule: &Rule, memory: &mut impl StackMemory) -> Step {
        /// `g.m` and `g.sched`, which begins with `sp`.
        const M: u64 = 48;
        const SCHED: u64 = 56;
        let g0 = self.register(rule.base);
        // Only `g0` has the place at which this stack was entered.
        if memory.word(g0.wrapping_add(SCHED)).wrapping_sub(self.sp()) > 32 {
            return Step::Stop;
        }
        let thread = memory.word(g0.wrapping_add(M));
        let goroutine = memory.word(thread.wrapping_add_signed(rule.offset.into()));
        // The goroutine has been preempted, and the scheduler looks for another.
        if goroutine == 0 {
            return Step::First;
        }
        let sched = goroutine.wrapping_add(SCHED);
        let frame = memory.word(sched).wrapping_add_signed(rule.addend.into());
        self.registers[register::FP as usize] = sched;
        let pc = self.restore(&rule.return_address, frame, memory);
        let extra = self.restore(&rule.extra, frame, memory);
        (self.place, self.has_called, self.mark) = (pc.wrapping_sub(1), 1, 0);
        self.known = register::SAMPLED.into();
        self.set_followed(frame, 0, extra);
        if pc == 0 { Step::Stop } else { Step::Caller }
    }

    /// Finds the frame's address, and sets the mark.
    #[inline(always)]
    fn frame(&mut self, rule: &Rule, memory: &mut impl StackMemory) -> Option<u64> {
        let (sp, fp) = (self.sp(), self.fp());
        let address = self.register(rule.base).wrapping_add_signed(rule.offset.into());
        self.mark = 0;
        match rule.kind {
            rule_kind::DIRECT => Some(address),
            rule_kind::INDIRECT | rule_kind::SIGNAL => {
                Some(memory.word(address).wrapping_add_signed(rule.addend.into()))
            }
            rule_kind::GENERATED => {
                // Without a frame pointer, a function that calls nothing has its return address on
                // top. One that calls, or is in its prologue, has it one further down.
                let is_second = self.has_called != 0 || memory.word(sp) == fp;
                let top = sp.wrapping_add(8 * u64::from(is_second));
                if top < fp {
                    self.mark = mark::DOUBT | memory.word(top);
                }
                (fp.wrapping_sub(sp) <= LARGEST_GENERATED_FRAME).then_some(address)
            }
            rule_kind::GENERATED_WITH_LINK => {
                // A function that has saved the link register has its own frame.
                let link = self.register(register::EXTRA);
                if (link ^ memory.word(fp.wrapping_add(8))) & self.address_mask != 0 {
                    self.mark = mark::DOUBT | (link & self.address_mask);
                }
                (fp.wrapping_sub(sp) <= LARGEST_GENERATED_FRAME).then_some(address)
            }
            rule_kind::MAYBE_FRAMELESS => {
                self.mark = mark::GAP;
                (fp.wrapping_sub(sp) <= LARGEST_GENERATED_FRAME).then_some(address)
            }
            rule_kind::CGO_CALL_WITH_LINK => {
                let goroutine = memory.word(sp);
                let (top, depth) =
                    (memory.word(goroutine.wrapping_add(8)), memory.word(sp.wrapping_add(8)));
                let frame = top.wrapping_sub(depth).wrapping_add_signed(rule.addend.into());
                (self.has_called != 0 && top != 0).then_some(frame)
            }
            rule_kind::OLD_CGO_CALL => {
                if self.has_called == 0 {
                    return None;
                }
                // The goroutine's stack can move meanwhile, so it notes the depth below its top.
                let goroutine = memory.word(address.wrapping_add(8));
                let top = memory.word(goroutine.wrapping_add(8));
                Some(top.wrapping_sub(memory.word(address)).wrapping_add(8))
            }
            _ => {
                if rule.kind == rule_kind::BARE_SWITCH || self.has_called == 0 {
                    self.mark = mark::GAP;
                }
                Some(address)
            }
        }
    }

    #[inline(always)]
    fn restore(&self, saved: &Saved, frame: u64, memory: &mut impl StackMemory) -> u64 {
        let (origin, offset) = saved.parts();
        let origin = match origin {
            Saved::AT_FRAME => frame,
            Saved::IN_REGISTER => return self.register((offset >> 3) as u8),
            Saved::AT_FP => self.fp(),
            Saved::AT_SP => self.sp(),
            _ => return 0,
        };
        memory.word(origin.wrapping_add_signed(offset))
    }

    #[inline(always)]
    fn register(&self, number: u8) -> u64 {
        let value = self.registers.get(usize::from(number)).copied().unwrap_or(0);
        if u32::from(number) < self.known { value } else { 0 }
    }

    #[inline(always)]
    fn set_followed(&mut self, sp: u64, fp: u64, extra: u64) {
        self.registers[register::SP as usize] = sp;
        self.registers[register::FP as usize] = fp;
        self.registers[register::EXTRA as usize] = extra;
    }
}
