//! Four threads queue for a lock that a fifth holds for long, beside an idle one.

use std::sync::{Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::Duration;

static PRICES: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn reserve() {
    *PRICES.lock().unwrap() += 1;
}

#[inline(never)]
fn refresh_prices() {
    let mut prices = PRICES.lock().unwrap();
    sleep(Duration::from_millis(40));
    *prices = 0;
    drop(prices);
    // Otherwise the release could be a jump, which leaves no frame.
    std::hint::black_box(());
}

#[inline(never)]
fn take_job(jobs: &mpsc::Receiver<u8>) {
    jobs.recv().unwrap();
}

fn main() {
    let (_sender, jobs) = mpsc::channel();
    spawn(move || take_job(&jobs));
    for _ in 0..4 {
        spawn(|| {
            loop {
                reserve();
                sleep(Duration::from_millis(4));
            }
        });
    }
    for _ in 0..25 {
        refresh_prices();
        sleep(Duration::from_millis(2));
    }
}
