//! Reads a recording, with perfns and with stock perf.

use std::process::Command;

use crate::{Run, Samples, Scratch};

pub struct Recording<'a> {
    pub(crate) scratch: &'a Scratch,
    pub(crate) file: String,
    /// What the recorder wrote to its standard error.
    pub messages: String,
}

impl Recording<'_> {
    /// `perfns-user WORDS -i FILE`.
    pub fn reader(&self, words: &str) -> Command {
        self.scratch.perfns(&format!("{words} -i {}", self.file))
    }

    /// The output of a reader that must succeed.
    #[track_caller]
    pub fn read(&self, words: &str) -> String {
        self.reader(words).succeed()
    }

    #[track_caller]
    pub fn samples(&self) -> Samples {
        self.samples_with("")
    }

    #[track_caller]
    pub fn samples_with(&self, flags: &str) -> Samples {
        Samples::parse(&self.read(&format!("script --json {flags}")))
    }

    /// For a file that is still being written, or is not there yet.
    pub fn samples_so_far(&self) -> Samples {
        Samples::parse(&self.reader("script --json").finish().stdout)
    }

    /// The output of `perf WORDS -i FILE`, which must succeed and complain of nothing.
    #[track_caller]
    pub fn stock_perf(&self, words: &str) -> String {
        let perf = self.scratch.shell(&format!("perf {words} -i {}", self.file)).start().succeed();
        assert_eq!(perf.stderr, "", "perf {words} complained");
        perf.stdout
    }

    /// By the messages of `record -v`.
    #[track_caller]
    pub fn samples_without_copy(&self) -> usize {
        let line = self.messages.lines().find(|line| line.ends_with("needed a copy of the stack"));
        let counts: Vec<usize> =
            line.expect(&self.messages).split(' ').flat_map(str::parse).collect();
        counts[1].saturating_sub(counts[0])
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.scratch.read(&self.file)
    }
}
