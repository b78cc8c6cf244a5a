//! The .deb and the tarball. Nothing is installed on the machine itself.

use perfns_tests::{Run, Scratch, assert_contains, binary};

/// Runs the script `inside` in an overlay of the machine's root, which ends with it.
const IN_OVERLAY: &str = "mkdir stage; mount -t tmpfs stage stage; cd stage; mkdir upper work root
    mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
    mkdir root/test; mount --bind .. root/test
    for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
    chroot root env -C /test HOME=/test/home sh -e inside";

fn build_packages(scratch: &Scratch) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/build.sh");
    scratch.command(script).arg(binary()).arg("dist").succeed();
}

#[test]
fn the_installed_deb_records_and_its_service_is_valid_but_off() {
    let scratch = Scratch::new();
    build_packages(&scratch);
    scratch.burner("app", "packaged");
    scratch.write(
        "inside",
        "dpkg --no-triggers --install dist/*.deb
        /usr/bin/perfns-user record -g -- ./app 200
        /usr/bin/perfns-user agent --check --config /etc/perfns/agent.toml
        systemd-analyze verify --man=no /usr/lib/systemd/system/perfns.service > complaints 2>&1
        find /etc/systemd -name 'perfns*' > enabled
        dpkg --no-triggers --purge perfns
        test ! -e /usr/bin/perfns-user -a ! -e /etc/perfns",
    );
    scratch.command("unshare").args(["--mount", "sh", "-ec", IN_OVERLAY]).succeed();
    scratch.recording().samples().assert_chain("packaged", &["main"]);
    assert_eq!(scratch.sh("cat enabled; grep perfns complaints || true"), "");
}

#[test]
fn both_packages_have_the_program_licences_manuals_and_completions() {
    let scratch = Scratch::new();
    build_packages(&scratch);
    scratch.sh("dpkg-deb -x dist/*.deb deb; mkdir tar; tar -xf dist/*.tar.gz -C tar --strip 1");
    for prefix in ["deb/usr", "tar"] {
        let show = |script: &str| scratch.sh(&format!("cd {prefix}; {script}"));
        assert_contains(&show("bin/perfns-user --version"), env!("CARGO_PKG_VERSION"));
        assert_contains(&show("cat share/doc/perfns/LICENSE-APACHE"), "Apache License");
        assert_contains(&show("cat share/doc/perfns/LICENSE-MIT"), "Permission is hereby granted");
        assert_contains(&show("zcat share/man/man1/perfns-user-agent.1.gz"), "rotate");
        for shell in ["bash-completion", "fish", "zsh"] {
            assert_contains(&show(&format!("cat share/{shell}/*/*perfns-user*")), "call-graph");
        }
    }
}
