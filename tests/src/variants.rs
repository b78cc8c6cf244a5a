//! Any number of different programs, for the price of one compilation.

use std::fs;

use crate::{Fixture, Scratch};

const TAG: &str = "v0000000";
const BUILD_ID: &str = "perfns-variants";

/// A static `burn.c`, whose tag and build id are rewritten in each copy.
pub struct Variants {
    template: Vec<u8>,
    tag_offsets: Vec<usize>,
}

impl Variants {
    pub fn build() -> Self {
        // The tag is part of the build id, so one substitution changes both.
        let id: String = BUILD_ID.bytes().chain(TAG.bytes()).map(|b| format!("{b:02x}")).collect();
        let id = &id[id.len() - 40..];
        let fixture = Fixture::burner(TAG).flags(&format!("-Wl,--build-id=0x{id}"));
        let template = fs::read(fixture.build()).unwrap();
        let windows = template.windows(TAG.len()).enumerate();
        let tag_offsets = windows.filter(|(_, bytes)| *bytes == TAG.as_bytes()).map(|(at, _)| at);
        Self { tag_offsets: tag_offsets.collect(), template }
    }

    pub fn tag(number: usize) -> String {
        format!("v{number:07}")
    }

    pub fn install(&self, scratch: &Scratch, relative: &str, number: usize) {
        let mut program = self.template.clone();
        for &offset in &self.tag_offsets {
            program[offset..][..TAG.len()].copy_from_slice(Self::tag(number).as_bytes());
        }
        scratch.write("variant", program);
        scratch.copy_in(&scratch.path("variant"), relative);
    }
}
