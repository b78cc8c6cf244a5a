//! The soak's workload: every second, a new image that runs as short containers and processes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use perfns_tests::{Cgroup, Mount, Scratch, Variants};

pub const ROUNDS_A_MINUTE: usize = 60;
/// In 20 minutes, these make 20,400 containers, and 200,400 execs besides theirs.
pub const CONTAINERS_A_ROUND: usize = 17;
pub const EXECS_A_ROUND: usize = 167;
/// Older images are deleted, so that their inode numbers come back with other content.
const IMAGES_KEPT: usize = 5;
const UNMOUNT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Churn<'a> {
    scratch: &'a Scratch,
    cgroup: &'a Cgroup,
    variants: Variants,
    started: Instant,
    rounds: usize,
}

impl<'a> Churn<'a> {
    pub fn new(scratch: &'a Scratch, cgroup: &'a Cgroup) -> Self {
        scratch.install_runtime();
        Self { scratch, cgroup, variants: Variants::build(), started: Instant::now(), rounds: 0 }
    }

    /// Runs a minute's rounds from a new disk. Returns whether that disk could then be let go.
    pub fn minute(&mut self, mut after_round: impl FnMut()) -> bool {
        let disk = Mount::on_loop_device(self.scratch, "ext4", "disk");
        for _ in 0..ROUNDS_A_MINUTE {
            self.round();
            sleep(Duration::from_secs(self.rounds as u64).saturating_sub(self.started.elapsed()));
            after_round();
        }
        // A loop device outlives the unmount if a dead container's overlay is still held.
        let is_detached = || self.scratch.sh("losetup --associated disk.img").is_empty();
        let is_free = soon(|| disk.try_unmount()) && soon(is_detached);
        self.scratch.sh("rm disk.img");
        is_free
    }

    fn round(&mut self) {
        let (round, parent) = (self.rounds, self.cgroup.path());
        let (parent, enter) = (parent.display(), self.cgroup.enter());
        self.variants.install(self.scratch, &format!("disk/{round}/app"), round);
        self.scratch.sh(&format!(
            r#"rm -rf disk/{stale}
            {enter}
            for i in $(seq {EXECS_A_ROUND}); do disk/{round}/app 1; done &
            for i in $(seq {CONTAINERS_A_ROUND}); do
                scope={parent}/docker-$(printf %032x%032x $i {round}).scope
                mkdir $scope
                (echo 0 > $scope/cgroup.procs; exec ./contain disk/{round} /app 5)
                rmdir $scope
            done
            wait $!"#,
            stale = round.wrapping_sub(IMAGES_KEPT),
        ));
        self.rounds += 1;
    }
}

fn soon(holds: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + UNMOUNT_PATIENCE;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(Duration::from_millis(50));
    }
    true
}
