//! The initramfs: busybox, `init.sh`, and the drivers that reach the disk and the host's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::kernel::Kernel;
use crate::shell;

const DRIVERS: &[&str] = &["virtio_pci", "virtio_blk", "virtio_console", "virtiofs", "ext4"];

pub fn write(kernel: &Kernel, usr: &Path, archive: &Path) -> Result<()> {
    let tree = TempDir::new()?;
    let (init, drivers) = (tree.path().join("init"), tree.path().join("drivers"));
    fs::write(&init, include_str!("init.sh"))?;
    fs::set_permissions(&init, Permissions::from_mode(0o755))?;
    fs::copy(usr.join("bin/busybox"), tree.path().join("busybox"))?;
    fs::create_dir(&drivers)?;
    for (index, file) in kernel.module_files(DRIVERS)?.iter().enumerate() {
        let name = file.file_name().unwrap_or_default().display();
        fs::copy(file, drivers.join(format!("{index:02}-{name}")))?;
    }
    let mut cpio = Command::new("sh");
    cpio.args(["-c", r#"find . | cpio --quiet --create --format=newc --owner=0:0 > "$0""#]);
    shell::output(cpio.arg(archive).current_dir(&tree)).map(drop)
}
