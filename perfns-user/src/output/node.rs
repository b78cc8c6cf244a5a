//! The machine that samples are from, as back ends are told of it.

use crate::sys::Text;

pub struct Node {
    pub host_name: Text,
    pub kubernetes_name: Option<Text>,
}
