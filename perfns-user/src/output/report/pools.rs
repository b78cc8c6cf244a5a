//! Gives the threads of a pool one name, so that its idle threads take one row.

use crate::profile::{Labels, Map};
use crate::sys::Text;

/// Where several threads' names differ only in their last digits, those become a `*`.
pub fn with_shared_names<'a>(all: impl Iterator<Item = &'a Labels> + Clone) -> Vec<Labels> {
    let mut only_name = Map::<&[u8], Option<&Text>>::default();
    for name in all.clone().filter_map(|labels| labels.comm.as_ref()) {
        only_name.entry(stem(name)).or_insert(Some(name)).take_if(|known| *known != name);
    }
    let shared = |name: &Text| match only_name[stem(name)] {
        Some(_) => name.clone(),
        None => [stem(name), b"*"].concat().as_slice().into(),
    };
    all.map(|labels| Labels { comm: labels.comm.as_ref().map(shared), ..labels.clone() }).collect()
}

fn stem(name: &Text) -> &[u8] {
    let name = name.as_bytes();
    &name[..name.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)]
}
