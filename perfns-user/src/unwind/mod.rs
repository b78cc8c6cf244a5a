//! Turns a copy of a thread's stack into a call chain, by the files' unwind tables.
//!
//! A step is taken only where it can be trusted: by a table, or by frame pointer in code that is
//! known to keep one. A stack that cannot be followed ends there, and gains no guessed callers.

mod coverage;

use std::sync::Arc;

use framehop::{
    CacheNative, FrameAddress, MayAllocateDuringUnwind, Module, Unwinder as _, UnwinderNative,
};
use rustc_hash::FxHashMap;

use self::coverage::Coverage;
use crate::model::{
    Address, AddressSpace, Backing, CodeSegment, FileOffset, Mapping, UnwindInfo, UserStack,
};
use crate::sys::arch;

const MAX_FRAMES: usize = 1024;
/// Each object gets this much of one made-up address space, so that all processes share the
/// unwinder's cache wherever they have loaded it.
const SLOT_SIZE: u64 = 1 << 32;
/// The dynamic loader's start-up code has no table, and is no longer than this.
const START_CODE_SIZE: u64 = 128;

/// Whether a mapping's file can be unwound through.
pub enum Lookup {
    Ready(Arc<UnwindInfo>),
    /// It is still being captured.
    Pending,
    Unavailable,
}

#[derive(Default)]
pub struct Unwinder {
    inner: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
    /// By the object's address, which is unique while the object is kept here.
    slots: FxHashMap<usize, (u64, Arc<UnwindInfo>)>,
    coverage: FxHashMap<u64, Coverage>,
}

pub struct Unwound {
    /// Leaf first.
    pub frames: Vec<Address>,
    /// They reach the thread's first function.
    pub is_complete: bool,
}

enum Step {
    /// Unwind from this place in the made-up address space.
    From(u64),
    Signal,
    Stop {
        complete: bool,
    },
}

impl Unwinder {
    /// `None` if a file on the way is pending.
    pub fn unwind(
        &mut self,
        stack: &UserStack,
        space: &AddressSpace,
        objects: &mut dyn FnMut(&Arc<Mapping>) -> Lookup,
    ) -> Option<Unwound> {
        let read = |address: u64| {
            let rest = stack
                .bytes
                .get(usize::try_from(address.checked_sub(stack.registers.sp)?).ok()?..)?;
            rest.first_chunk().map(|word| u64::from_le_bytes(*word))
        };
        let mut registers = arch::unwind_registers(stack.registers);
        let mut frames = vec![Address(stack.registers.ip)];
        let (mut place, mut is_return) = (Address(stack.registers.ip), false);
        while frames.len() < MAX_FRAMES {
            let Some(mapping) = space.find(place) else { break };
            let step = self.step(mapping, place, objects)?;
            let caller = match step {
                Step::Stop { complete } => return Some(Unwound { frames, is_complete: complete }),
                Step::Signal => {
                    let Some(interrupted) = arch::interrupted_registers(registers.sp(), read)
                    else {
                        break;
                    };
                    registers = arch::unwind_registers(interrupted);
                    // Readers name a caller by the byte before its address.
                    interrupted.ip.saturating_add(1)
                }
                Step::From(made_up) => {
                    let from = if is_return {
                        FrameAddress::from_return_address(made_up + 1)?
                    } else {
                        FrameAddress::InstructionPointer(made_up)
                    };
                    let mut read = |address| read(address).ok_or(());
                    match self.inner.unwind_frame(from, &mut registers, &mut self.cache, &mut read)
                    {
                        Ok(Some(caller)) => caller,
                        // A frame pointer of 0 in generated code may be no frame pointer at all.
                        Ok(None) => {
                            return Some(Unwound {
                                frames,
                                is_complete: mapping.backing() != Backing::Anonymous,
                            });
                        }
                        Err(_) => break,
                    }
                }
            };
            (place, is_return) = (Address(caller.saturating_sub(1)), !matches!(step, Step::Signal));
            if space.find(place).is_none() {
                break;
            }
            frames.push(Address(caller));
        }
        Some(Unwound { frames, is_complete: false })
    }

    fn step(
        &mut self,
        mapping: &Arc<Mapping>,
        place: Address,
        objects: &mut dyn FnMut(&Arc<Mapping>) -> Lookup,
    ) -> Option<Step> {
        // No object has the first slot, and outside every object the unwinder uses frame pointers.
        const BY_FRAME_POINTER: Step = Step::From(1);
        let object = match objects(mapping) {
            Lookup::Ready(object) => object,
            Lookup::Pending => return None,
            Lookup::Unavailable if mapping.may_hold_generated_code() => {
                return Some(BY_FRAME_POINTER);
            }
            Lookup::Unavailable => return Some(Step::Stop { complete: false }),
        };
        let offset = mapping.offset_of(place);
        let address = CodeSegment::address_of(&object.segments, offset);
        let Some(address) = address.filter(|&address| address < SLOT_SIZE) else {
            return Some(Step::Stop { complete: false });
        };
        let made_up = self.slot(&object) + address;
        let is_start_code = |entry: FileOffset| offset.0.wrapping_sub(entry.0) < START_CODE_SIZE;
        Some(
            match *self
                .coverage
                .entry(made_up)
                .or_insert_with(|| coverage::coverage(&object.table, address))
            {
                Coverage::Described => Step::From(made_up),
                Coverage::SignalFrame => Step::Signal,
                Coverage::Missing if object.has_frame_pointers => BY_FRAME_POINTER,
                Coverage::Missing => {
                    Step::Stop { complete: object.entry.is_some_and(is_start_code) }
                }
                Coverage::Unsupported => Step::Stop { complete: false },
            },
        )
    }

    fn slot(&mut self, object: &Arc<UnwindInfo>) -> u64 {
        let base = (self.slots.len() as u64 + 1) * SLOT_SIZE;
        let slot = self.slots.entry(Arc::as_ptr(object).addr()).or_insert_with(|| {
            self.inner.add_module(Module::new(
                String::new(),
                base..base + SLOT_SIZE,
                base,
                coverage::sections(&object.table),
            ));
            (base, object.clone())
        });
        slot.0
    }
}
