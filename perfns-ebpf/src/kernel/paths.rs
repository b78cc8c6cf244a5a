//! Spells out the path of a dentry or a cgroup, which may be gone by the time the recorder looks.

use perfns_common::{NAME_LIMIT, PATH_LIMIT, ReversedPath};

use crate::kernel::{self, Address, Walk, at, opaque};

const MAX_DEPTH: u32 = 128;

/// Writes the path of `dentry` in its mount namespace, or in its file system if `mount` is null.
#[inline(always)]
pub fn of_dentry(path: &mut ReversedPath, dentry: Address, mount: Address) {
    (path.len, path.complete) = (0, 0);
    kernel::run(&mut Dentries { path, dentry, mount }, MAX_DEPTH);
}

/// Writes the path of a cgroup's directory in its hierarchy.
#[inline(always)]
pub fn of_cgroup(path: &mut ReversedPath, node: Address) {
    (path.len, path.complete) = (0, 0);
    kernel::run(&mut CgroupNodes { path, node }, MAX_DEPTH);
}

struct Dentries<'a> {
    path: &'a mut ReversedPath,
    dentry: Address,
    mount: Address,
}

impl Walk for Dentries<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        if self.dentry == self.mount.follow(at!(mount_root)) {
            let parent = self.mount.follow(at!(mount_parent));
            if parent == self.mount {
                return finish(self.path);
            }
            self.dentry = self.mount.follow(at!(mount_point));
            self.mount = parent;
            return true;
        }
        let parent = self.dentry.follow(at!(dentry_parent));
        if parent == self.dentry {
            return finish(self.path);
        }
        let name = self.dentry.follow(at!(dentry_name));
        self.dentry = parent;
        push(self.path, name)
    }
}

struct CgroupNodes<'a> {
    path: &'a mut ReversedPath,
    node: Address,
}

impl Walk for CgroupNodes<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let parent = self.node.follow(at!(node_parent));
        if parent.is_null() {
            return finish(self.path);
        }
        let name = self.node.follow(at!(node_name));
        self.node = parent;
        push(self.path, name)
    }
}

#[inline(always)]
fn finish(path: &mut ReversedPath) -> bool {
    path.complete = 1;
    false
}

#[inline(always)]
fn push(path: &mut ReversedPath, name: Address) -> bool {
    // The mask changes nothing, but shows the verifier that the name fits.
    let start = opaque(&path.len) as usize & (PATH_LIMIT - 1);
    let Some(room) = path.names.get_mut(start..).and_then(<[u8]>::first_chunk_mut::<NAME_LIMIT>)
    else {
        return false;
    };
    let len = name.read_name(room);
    path.len += len;
    len != 0 && (path.len as usize) < PATH_LIMIT
}
