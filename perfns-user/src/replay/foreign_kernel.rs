//! Decides which kernel a recording of stock perf's ran on, and which modules it had.

use std::io::Read;
use std::sync::Arc;

use bstr::ByteSlice;

use crate::format::file::Header;
use crate::format::records::KERNEL_NAME;
use crate::model::{Address, AddressSpace, BuildId, Mapping, Reason};
use crate::profile::{in_perf_cache, open_regular};
use crate::symbols::{Object, kernel_build_id, symbol_address};
use crate::sys::{Text, procfs};

pub struct ForeignKernel {
    name: Text,
    build_id: Option<BuildId>,
    /// Its path ends in a symbol's name, and its offset is that symbol's address.
    text: Option<Mapping>,
    /// Each with `[NAME]` for its path.
    modules: AddressSpace,
    is_of_this_boot: bool,
    has_this_host_and_release: bool,
}

impl ForeignKernel {
    pub fn new(header: &Header) -> Self {
        let system = rustix::system::uname();
        let says = |recorded: &Option<Text>, ours: &[u8]| {
            recorded.as_ref().is_some_and(|text| text.as_bytes() == ours)
        };
        Self {
            name: KERNEL_NAME.into(),
            build_id: header.build_ids.get(&KERNEL_NAME.into()).copied(),
            text: None,
            modules: AddressSpace::default(),
            is_of_this_boot: says(&header.boot_id, procfs::boot_id().as_bytes()),
            has_this_host_and_release: says(&header.hostname, system.nodename().to_bytes())
                && says(&header.kernel_release, system.release().to_bytes()),
        }
    }

    pub fn add(&mut self, mapping: &Mapping) {
        let file = mapping.path.file_name();
        let name = match file.as_bytes() {
            name if name.starts_with(KERNEL_NAME.as_bytes()) => {
                (self.build_id, self.text) =
                    (mapping.build_id().or(self.build_id), Some(mapping.clone()));
                return;
            }
            name @ [b'[', .., b']'] => name.to_vec(),
            // The kernel spells a module's name with underscores.
            name => match name.rsplit_once_str(".ko") {
                Some((module, _)) => [b"[", &*module.replace("-", "_"), b"]"].concat(),
                None => return,
            },
        };
        self.modules.insert(Arc::new(Mapping { path: name.as_slice().into(), ..mapping.clone() }));
    }

    /// The module, or else the kernel itself.
    pub fn name_at(&self, address: Address) -> &Text {
        self.modules.find(address).map_or(&self.name, |module| &module.path)
    }

    /// The symbols, and what to add to a sampled address to look it up in them.
    pub fn symbols(&self) -> Result<(Object, u64), Reason> {
        let text =
            self.text.as_ref().filter(|text| text.offset.0 != 0).ok_or(Reason::KernelHidden)?;
        let saved =
            self.build_id.and_then(|id| open_regular(&in_perf_cache(&id.to_string(), "kallsyms")?));
        let may_be_running = match self.build_id {
            Some(id) => kernel_build_id().is_some_and(|running| running.matches(&id)),
            None => self.is_of_this_boot || self.has_this_host_and_release,
        };
        if saved.is_none() && !may_be_running {
            return Err(Reason::Unverifiable);
        }
        let mut kallsyms = Vec::new();
        let source = saved.or_else(|| procfs::open("kallsyms").ok());
        source
            .and_then(|mut file| file.read_to_end(&mut kallsyms).ok())
            .ok_or(Reason::KernelHidden)?;

        // The kernel is placed anew at each boot.
        let anchor = &text.path.file_name().as_bytes()[KERNEL_NAME.len()..].to_vec();
        let shift = symbol_address(&kallsyms, anchor)
            .ok_or(Reason::KernelHidden)?
            .0
            .wrapping_sub(text.offset.0);
        // A release can be built twice, so with no id the kernel must begin and end where ours does.
        let ends_alike = || {
            [b"_etext", b"_edata"]
                .iter()
                .any(|end| symbol_address(&kallsyms, *end) == Some(text.end))
        };
        if self.build_id.is_none() && (shift != 0 || !(self.is_of_this_boot || ends_alike())) {
            return Err(Reason::Unverifiable);
        }
        Ok((Object::saved_kernel(&kallsyms)?, shift))
    }
}
