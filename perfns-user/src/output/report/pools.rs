//! Gives the threads of a pool one name, so that its idle threads take one row.

use crate::profile::{Labels, Map};
use crate::sys::Text;

/// Where several threads' names differ only in their last number, that becomes a `*`.
pub fn with_shared_names<'a>(all: impl Iterator<Item = &'a Labels> + Clone) -> Vec<Labels> {
    let mut only_name = Map::<[&[u8]; 2], Option<&Text>>::default();
    for name in all.clone().flat_map(|labels| [&labels.comm, &labels.thread_name]).flatten() {
        only_name.entry(around_number(name)).or_insert(Some(name)).take_if(|known| *known != name);
    }
    let shared = |name: &Text| match only_name[&around_number(name)] {
        Some(_) => name.clone(),
        None => around_number(name).join(&b'*').as_slice().into(),
    };
    let rename = |labels: &Labels| Labels {
        comm: labels.comm.as_ref().map(shared),
        thread_name: labels.thread_name.as_ref().map(shared),
        ..labels.clone()
    };
    all.map(rename).collect()
}

fn around_number(name: &Text) -> [&[u8]; 2] {
    let name = name.as_bytes();
    let end = name.iter().rposition(u8::is_ascii_digit).map_or(name.len(), |last| last + 1);
    let start = name[..end].iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |it| it + 1);
    [&name[..start], &name[end..]]
}
