//! Where a runtime's file has the variables that lead to its tasks and its threads.

#[derive(Debug, PartialEq)]
pub struct RuntimeGlobals {
    pub language: &'static str,
    /// Only that runtime reads these bytes.
    pub description: Vec<u8>,
    /// What to add to the load bias of the file's code, to move the file's addresses to a process's.
    pub shift: u64,
}
