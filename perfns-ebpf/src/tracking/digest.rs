//! Tells, at a fraction of the cost of a look, whether the current task may have changed.

use core::num::NonZero;

use perfns_common::{DigestWords, mix};

use super::mappings;
use crate::kernel::{self, Address, Typed, at, opaque};

/// A digest of the pointers that the task's view is read through, and of its mappings' version.
/// `None` for a task that is being taken apart.
#[inline(never)]
pub fn of_current_task(words: &mut DigestWords) -> Option<NonZero<u64>> {
    let task = Typed::current_task();
    let [namespaces @ .., root_mount, root_dentry, cred, cgroups, mm, code_pages] = words;
    let (proxy, fs) = (task.follow(at!(task_nsproxy))?, task.follow(at!(task_fs))?);
    let first_namespace = at!(proxy_uts);
    for (index, word) in (0..).zip(namespaces) {
        proxy.copy_word(first_namespace + 8 * index, word);
    }
    fs.copy_word(at!(fs_root_mount), root_mount);
    fs.copy_word(at!(fs_root_dentry), root_dentry);
    task.copy_word(at!(task_cred), cred);
    task.copy_word(at!(task_cgroups), cgroups);
    task.copy_word(at!(task_mm), mm);
    *code_pages = 0;
    if let Some(mm) = task.follow(at!(task_mm)) {
        mm.copy_word(at!(mm_exec_pages), code_pages);
    }
    let version = mappings::version_with(Address(opaque(mm)), opaque(code_pages));
    let start = mix(version, &kernel::current_task().0);
    NonZero::new(words.iter().fold(start, |digest, word| mix(digest, &opaque(word))) | 1)
}
