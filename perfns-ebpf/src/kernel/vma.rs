//! What a mapping holds.

use super::{Address, at};

const VM_WRITE: u64 = 0x2;
const VM_EXEC: u64 = 0x4;
const VM_MAYSHARE: u64 = 0x80;

#[inline(always)]
pub fn is_code(vma: Address) -> bool {
    vma.read::<u64>(at!(vma_flags)) & VM_EXEC != 0
}

/// What the kernel provides, such as the vDSO, has operations of its own.
#[inline(always)]
pub fn is_anonymous(vma: Address) -> bool {
    vma.follow(at!(vma_operations)).is_null()
}

/// A JIT puts its code in anonymous memory, or in a file that has no name.
#[inline(always)]
pub fn may_be_generated(vma: Address) -> bool {
    let file = vma.follow(at!(vma_file));
    if file.is_null() {
        is_anonymous(vma)
    } else {
        file.follow(at!(file_inode)).read::<u32>(at!(inode_links)) == 0
    }
}

#[inline(always)]
pub fn is_writable(vma: Address) -> bool {
    vma.read::<u64>(at!(vma_flags)) & VM_WRITE != 0
}

#[inline(always)]
pub fn is_shared(vma: Address) -> bool {
    vma.read::<u64>(at!(vma_flags)) & VM_MAYSHARE != 0
}
