//! `--max-size` and `--max-age`.

use std::time::{Duration, Instant};

use perfns_tests::{Fixture, Variants};

use super::Site;

#[test]
fn the_folder_stays_within_its_size_with_the_store_counted_in() {
    const LIMIT: u64 = 2 << 20;
    let site = Site::new();
    let agent = site.agent("-e page-faults -c 1 --rotate 1s --max-size 2M");
    let (scratch, variants) = (&site.scratch, Variants::build());
    let assert_fits = || {
        let bytes = scratch.history_bytes();
        assert!(bytes <= LIMIT, "{bytes} bytes:\n{}", scratch.sh("ls -lR history || true"));
    };
    // These programs alone are twice the limit.
    for number in 0..6 {
        variants.install(scratch, &format!("app{number}"), number);
        site.run(&format!("./app{number} 50"));
        assert_fits();
    }
    agent.wait_for_segments(1);
    let oldest = scratch.finished_segments().remove(0);
    scratch.install("loops", &Fixture::c("loops.c").flags("-static"));
    agent.wait_until("the oldest segment to go", || {
        site.run("./loops faults 2000");
        assert_fits();
        !scratch.path(&oldest).exists()
    });
    assert!(agent.metrics().value("perfns_store_bytes") > 0.0);
    agent.stop();
    assert_fits();
    assert!(scratch.history_bytes() > LIMIT / 2, "much more was removed than had to be");
}

#[test]
fn segments_are_removed_once_they_are_too_old_and_not_before() {
    let site = Site::new();
    let started = Instant::now();
    let agent = site.agent("--rotate 1s --max-age 4s");
    let oldest = site.scratch.segments().remove(0).replace("open.data", "");
    agent.wait_for_segments(1);
    agent.wait_until("the oldest segment to go", || {
        !site.scratch.segments().iter().any(|segment| segment.starts_with(&oldest))
    });
    assert!(started.elapsed() >= Duration::from_secs(4));
    assert!(!site.scratch.segments().is_empty());
}
