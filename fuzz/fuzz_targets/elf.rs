#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| perfns_user::testing::parsers::elf(bytes));
