//! The CPUs on which events could not be opened. Sampling goes on without them, and says so.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result};

use super::config::Unsupported;
use crate::sys::clock::{self, SECOND, Time};
use crate::sys::cpus;

const RETRY_EVERY: Time = SECOND;

#[derive(Default)]
pub struct Failures {
    current: BTreeMap<u32, Failure>,
    /// Those that have been online while they failed.
    pub missed: BTreeSet<u32>,
}

struct Failure {
    error: Error,
    tried_at: Time,
    /// An offline CPU runs nothing, so nothing is missed there.
    is_online: bool,
}

impl Failures {
    pub fn note(&mut self, cpu: u32, opened: Result<()>) {
        let is_online = self.current.remove(&cpu).is_some_and(|before| before.is_online);
        if let Err(error) = opened {
            self.current.insert(cpu, Failure { error, tried_at: clock::now(), is_online });
        }
    }

    /// For the start: passes on an error that is not about this one CPU.
    pub fn tolerate(&mut self, cpu: u32, opened: Result<()>) -> Result<()> {
        match opened {
            Err(error) if error.is::<Unsupported>() || !cpus::online().contains(&cpu) => {
                self.note(cpu, Err(error))
            }
            other => other?,
        }
        Ok(())
    }

    /// `None` for a CPU that has not failed.
    pub fn is_retry_due(&self, cpu: u32) -> Option<bool> {
        self.current.get(&cpu).map(|failure| clock::now() > failure.tried_at + RETRY_EVERY)
    }

    /// Warns of each failure as it begins to cost samples.
    pub fn set_online(&mut self, online: &[u32]) {
        for (&cpu, failure) in &mut self.current {
            let was_online = std::mem::replace(&mut failure.is_online, online.contains(&cpu));
            if failure.is_online && !was_online {
                tracing::warn!("{}", failure.describe(cpu));
                self.missed.insert(cpu);
            }
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let costly = self.current.iter().filter(|(_, failure)| failure.is_online);
        costly.map(|(&cpu, failure)| failure.describe(cpu))
    }

    pub fn take_first(&mut self) -> Option<Error> {
        self.current.pop_first().map(|(_, failure)| failure.error)
    }
}

impl Failure {
    fn describe(&self, cpu: u32) -> String {
        format!("samples on CPU {cpu} are being missed: {:#}", self.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_that_cannot_be_opened_counts_only_while_it_is_online() {
        const OFFLINE: u32 = 8000;
        let mut failures = Failures::default();
        failures.tolerate(OFFLINE, Err(Error::msg("no such device"))).unwrap();
        failures.set_online(&[0]);
        assert_eq!((failures.problems().count(), failures.missed.len()), (0, 0));

        failures.set_online(&[0, OFFLINE]);
        assert_eq!(failures.problems().count(), 1);
        failures.note(OFFLINE, Ok(()));
        assert_eq!(
            (failures.problems().count(), Vec::from_iter(failures.missed)),
            (0, vec![OFFLINE])
        );
    }
}
